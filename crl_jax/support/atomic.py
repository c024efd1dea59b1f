"""Writing files so that a reader sees the old one or the new one, never a part."""

import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# A scratch folder holds a lock, which ends with its process, and the folder of what is written.
_SCRATCH, _DIGITS, _LOCK, _CONTENT = ".crl-jax-{}.tmp", 16, "lock", "content"
_SECONDS_TO_LOCK = 600


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a URL, which `Path` would turn into a local folder with a name such as "gs:"."""
    # A single letter is a drive of Windows.
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]", os.fspath(path)):
        raise ValueError(
            f"Cannot write to a {scheme[1]}:// address, only to local paths. Mount the storage "
            "as a folder, or copy the files there afterwards."
        )
    return Path(path)


def _clear_abandoned(folder: Path) -> None:
    """Remove the scratch folders of runs that were killed."""
    for scratch in folder.glob(_SCRATCH.format("[0-9a-f]" * _DIGITS)):
        # A live run's lock gives a TimeoutError, and another user's a PermissionError.
        with suppress(OSError):
            # One without content may be so new that its run has yet to take the lock.
            is_old = time.time() - scratch.stat().st_mtime > _SECONDS_TO_LOCK
            if not scratch.is_symlink() and (is_old or (scratch / _CONTENT).is_dir()):
                with FileLock(scratch / _LOCK, timeout=0):
                    shutil.rmtree(scratch / _CONTENT, ignore_errors=True)
                shutil.rmtree(scratch)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block succeeds."""
    target = local_path(path)
    _clear_abandoned(target.parent)
    scratch = target.with_name(_SCRATCH.format(uuid.uuid4().hex[:_DIGITS]))
    scratch.mkdir()
    try:
        # The file itself cannot bear the lock: HDF5 takes one of its own, and a writer may swap it.
        with FileLock(scratch / _LOCK):
            (scratch / _CONTENT).mkdir()
            yield (file := scratch / _CONTENT / target.name)
            with file.open("rb+") as written:
                os.fsync(written.fileno())
            file.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def writable_folder(path: str | os.PathLike[str]) -> Path:
    """Create a folder and prove that it takes files, before any time is spent on filling it."""
    folder = local_path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
    return folder
