"""Results on disk, a line per run, and their summary."""

import json
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crl_jax.support.atomic import replacing, writable_folder

Record = dict[str, Any]
METRICS = {"shd": 1, "shd_top_k": 1, "auroc": 3, "mcc": 3, "r2": 3, "seconds": 1}
# The estimator's arguments in a record, and the value that one without the key was fitted with.
# `fit_intervention` is None where the design's own kind was declared.
IMPLIED: Record = {
    "encoder": "auto",
    "mechanisms": "auto",
    "max_targets": "auto",
    "n_latents": "auto",
    "fit_n_context": "auto",
    "fit_intervention": None,
    "normalize": None,
    "n_restarts": 1,
}
# The same, for the fields of a design.
_UNSTATED = IMPLIED | {"curves": "none", "noise_law": "gaussian", "hits": 1}


def has_settings(record: Record, settings: Record) -> bool:
    wanted = json.loads(json.dumps(settings))
    return all(record.get(name, _UNSTATED.get(name)) == value for name, value in wanted.items())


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
    """`results.jsonl` in a folder. Without a folder, nothing is stored."""

    def __init__(self, folder: str | Path | None) -> None:
        self.folder = None if folder is None else writable_folder(folder)
        self.records: list[Record] = []
        if self.folder is None or not (path := self.folder / "results.jsonl").exists():
            return
        self.records = _mended(path)

    def find(self, settings: Record) -> Record | None:
        # The seed is compared first because that is quick, and a sweep looks up every run.
        alike = (
            r for r in self.records if "seed" not in settings or r.get("seed") == settings["seed"]
        )
        return next((record for record in alike if has_settings(record, settings)), None)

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


def mean_and_error(values: Iterable[float | None]) -> tuple[float, float]:
    known = np.array([value for value in values if value is not None], float)
    error = known.std(ddof=1) / len(known) ** 0.5 if len(known) > 1 else math.nan
    return known.mean() if len(known) else math.nan, error


def cell(records: Sequence[Record], name: str, digits: int = 3) -> str:
    """Format mean ± standard error."""
    mean, error = mean_and_error(record.get(name) for record in records)
    if math.isnan(mean):
        return "-"
    return f"{mean:.{digits}f}" + ("" if math.isnan(error) else f" ± {error:.{digits}f}")


def metric_cells(records: Sequence[Record]) -> list[str]:
    return [cell(records, name, digits) for name, digits in METRICS.items()]


def verdict_cell(records: Sequence[Record]) -> str:
    counts = Counter(record["verdict"] for record in records if "verdict" in record)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "-"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, row, widths)) for row in table)
    return "\n".join(f"| {line} |" for line in lines)
