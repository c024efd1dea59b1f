"""Results on disk, a line per run, so that a stopped command goes on where it was."""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

from filelock import FileLock, Timeout

from crl_jax.support.atomic import replacing, writable_folder

Record = dict[str, Any]


def _mended(path: Path) -> list[Record]:
    """Return the records, and take lines that were cut short out of the file."""
    content, records, kept, cut = path.read_bytes(), [], [], []
    for number, line in enumerate(content.splitlines(), 1):
        try:
            records += [dict(json.loads(line))] if line.strip() else []
            kept.append(line + b"\n")
        except (ValueError, TypeError) as error:
            # A crash leaves the start of a record, or zeros. Anything else is not ours to delete.
            if not line.startswith((b"{", b"\0")):
                raise ValueError(
                    f"{path} is damaged in line {number} ({error}). Mend it, or use another --out."
                ) from None
            cut.append(str(number))
    if cut:
        print(
            f"warning: {path} is truncated in line {', '.join(cut)}. The {len(records)} whole "
            "results are kept, and only the missing runs are done again.",
            file=sys.stderr,
        )
    if (whole := b"".join(kept)) != content:
        with replacing(path) as scratch:
            scratch.write_bytes(whole)
    return records


class Results:
    """`results.jsonl` in a folder. Without a folder, nothing is stored.

    Attributes:
        unstated: The settings that a record without their keys was made with.
    """

    unstated: ClassVar[Record] = {}

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = None if folder is None else writable_folder(folder)
        self.records: list[Record] = []
        if self.folder is None or not (path := self.folder / "results.jsonl").exists():
            return
        self.records = _mended(path)

    @classmethod
    @contextmanager
    def locked(cls, folder: str | os.PathLike[str] | None) -> Iterator[Self]:
        """Open the folder for this process alone."""
        if folder is None:
            yield cls(None)
            return
        try:
            lock = FileLock(writable_folder(folder) / "results.lock").acquire(timeout=0)
        except Timeout:
            raise ValueError(f"Another process is writing to {folder}.") from None
        with lock:
            yield cls(folder)

    @classmethod
    def has_settings(cls, record: Record, settings: Record) -> bool:
        wanted = json.loads(json.dumps(settings))
        return all(record.get(k, cls.unstated.get(k)) == value for k, value in wanted.items())

    def find(self, settings: Record) -> Record | None:
        # The seed is compared first because that is quick, and a sweep looks up every run.
        alike = (
            r for r in self.records if "seed" not in settings or r.get("seed") == settings["seed"]
        )
        return next((record for record in alike if self.has_settings(record, settings)), None)

    def add(self, record: Record) -> Record:
        nan = [name for name, v in record.items() if isinstance(v, float) and not math.isfinite(v)]
        line = json.dumps(record | dict.fromkeys(nan), allow_nan=False)
        if self.folder is not None:
            with (self.folder / "results.jsonl").open("a") as file:
                file.write(line + "\n")
                file.flush()
                os.fsync(file.fileno())
        self.records.append(json.loads(line))
        return self.records[-1]

    def get(self, settings: Record, compute: Callable[[], Record]) -> Record:
        """Return the run with these `settings`, and compute it only if it is not stored."""
        return self.find(settings) or self.add(settings | compute())


def _escaped(value: object) -> str:
    return re.sub(r"([|*\\]|<(?! )|\[(?=.*\]\())", r"\\\1", " ".join(str(value).split()))


def markdown_lines(
    header: Sequence[str], rows: Iterable[Sequence[object]], widths: Sequence[int]
) -> Iterator[str]:
    """Yield a table's lines as its `rows` come, with cells of at least these `widths`."""
    for row in chain([header, ["-" * width for width in widths]], rows):
        yield f"| {' | '.join(map(str.ljust, map(_escaped, row), widths))} |"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    columns = zip(header, *(rows := list(rows)), strict=True)
    widths = [max(len(_escaped(value)) for value in column) for column in columns]
    return "\n".join(markdown_lines(header, rows, widths))
