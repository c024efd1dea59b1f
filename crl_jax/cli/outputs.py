"""Reserving a command's output files."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from crl_jax.support.atomic import replacing, writable_folder


@contextmanager
def outputs(
    folder: Path, names: Sequence[str], overwrite: bool, inputs: Sequence[Path] = ()
) -> Iterator[dict[str, Path]]:
    """Yield a scratch path for each name. The files appear only once all of them are written."""
    sources = [path.resolve() for path in inputs]
    for path in (folder / name for name in names):
        if path.resolve() in sources:
            raise ValueError(f"{path} is one of the inputs. Choose another --out.")
        if any(s.suffix == ".zarr" and path.resolve().is_relative_to(s) for s in sources):
            raise ValueError(f"{path} is inside one of the inputs. Choose another --out.")
        if path.is_dir():
            raise ValueError(f"{path} is a folder, and a file has to be written there.")
        if path.exists() and not overwrite:
            raise ValueError(f"{path} exists. Pass --overwrite, or choose another --out.")
    is_new = not folder.exists()
    writable_folder(folder)
    try:
        with ExitStack() as stack:
            yield {name: stack.enter_context(replacing(folder / name)) for name in names}
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
