"""Writing files so that a reader sees the old one or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block succeeds."""
    target = Path(path)
    # The scratch name keeps the suffixes, from which libraries choose a format.
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def writable_folder(path: str | os.PathLike[str]) -> Path:
    """Create a folder and prove that it takes files, before any time is spent on filling it."""
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / f".{uuid.uuid4().hex[:8]}"
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise ValueError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
    return folder
