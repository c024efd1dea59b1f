"""Writing files so that a reader sees old ones or new ones, never a part of one or a mix."""

import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# A scratch folder holds a lock, which ends with its process, and the folder of what is written.
_SCRATCH, _DIGITS, _LOCK, _CONTENT = ".crl-jax-{}.tmp", 16, "lock", "content"
# The files that a set replaces wait in the first. Once all are there, the set becomes the second.
_OLD, _NEW = "old", "new"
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


def _settle(scratch: Path) -> None:
    """Put one whole set of files in place, the new one if the old is out of the way."""
    kept = scratch / (_NEW if (scratch / _NEW).exists() else _OLD)
    for file in sorted(kept.glob("*")):
        # What a user has put there since a kill stays.
        if not os.path.lexists(target := scratch.parent / file.name):
            file.replace(target)
    # Before the folder of the new set goes, or a later run would bring these back.
    if (scratch / _OLD).exists():
        shutil.rmtree(scratch / _OLD)
    shutil.rmtree(scratch / _CONTENT, ignore_errors=True)


def _clear_abandoned(folder: Path) -> None:
    """Settle and remove the scratch folders of runs that were killed."""
    for scratch in folder.glob(_SCRATCH.format("[0-9a-f]" * _DIGITS)):
        # A live run's lock gives a TimeoutError, and another user's a PermissionError.
        with suppress(OSError):
            # One without content may be so new that its run has yet to take the lock.
            is_old = time.time() - scratch.stat().st_mtime > _SECONDS_TO_LOCK
            has_content = any((scratch / name).is_dir() for name in (_CONTENT, _NEW))
            if not scratch.is_symlink() and (is_old or has_content):
                with FileLock(scratch / _LOCK, timeout=0):
                    _settle(scratch)
                shutil.rmtree(scratch)


@contextmanager
def replacing_set(folder: Path, obsolete: Callable[[], Iterable[str]] = tuple) -> Iterator[Path]:
    """Yield a scratch folder, and move its files into `folder` if the block succeeds.

    All old files leave before any new one comes, so a kill leaves some of one set, and the next
    writer to `folder` brings back the rest. The last by name is there only beside all the others.

    Args:
        obsolete: Names the files that leave too, though no new one takes their place.
    """
    _clear_abandoned(folder)
    scratch = folder / _SCRATCH.format(uuid.uuid4().hex[:_DIGITS])
    scratch.mkdir()
    # The file itself cannot bear the lock: HDF5 takes one of its own, and a writer may swap it.
    lock = FileLock(scratch / _LOCK)
    try:
        lock.acquire()
        (content := scratch / _CONTENT).mkdir()
        yield content
        _clear_abandoned(folder)
        for file in (files := list(content.iterdir())):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        names = sorted({*obsolete(), *(file.name for file in files)}, reverse=True)
        if len(names) == len(files) == 1:
            files[0].replace(folder / names[0])
            return
        (scratch / _OLD).mkdir()
        for name in names:
            if os.path.lexists(folder / name):
                (folder / name).replace(scratch / _OLD / name)
        content.replace(scratch / _NEW)
    finally:
        try:
            _settle(scratch)
        finally:
            lock.release()
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block succeeds."""
    target = local_path(path)
    with replacing_set(target.parent) as scratch:
        yield scratch / target.name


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
