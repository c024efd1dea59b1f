"""Reserving a command's output files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from crl_jax.support.atomic import replacing_set, writable_folder


class Outputs(dict[str, Path]):
    """The scratch path of each reserved name."""

    scratch: Path

    def __init__(self, folder: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._inputs = [path.resolve() for path in inputs]
        self.obsolete: list[str] = []

    def check_inputs(self, names: Iterable[str]) -> None:
        for path in (self._folder / name for name in names):
            if path.resolve() in self._inputs:
                raise ValueError(f"{path} is one of the inputs. Choose another --out.")
            if any(s.suffix == ".zarr" and path.resolve().is_relative_to(s) for s in self._inputs):
                raise ValueError(f"{path} is inside one of the inputs. Choose another --out.")

    def reserve(self, *names: str) -> None:
        self.check_inputs(names)
        for name in names:
            if (path := self._folder / name).is_dir():
                raise ValueError(f"{path} is a folder, and a file has to be written there.")
            if path.exists() and not self._overwrite:
                raise ValueError(f"{path} exists. Pass --overwrite, or choose another --out.")
            self[name] = self.scratch / name

    def retire(self, names: Iterable[str]) -> None:
        """Have these files go with those that are replaced, unless they are inputs."""
        own = (name for name in names if (self._folder / name).resolve() not in self._inputs)
        self.obsolete += own if self._overwrite else ()


@contextmanager
def outputs(
    folder: Path, names: Sequence[str], overwrite: bool, inputs: Sequence[Path] = ()
) -> Iterator[Outputs]:
    """Yield a scratch path for each name. The files appear only once all of them are written."""
    paths, is_new = Outputs(folder, overwrite, inputs), not folder.exists()
    paths.check_inputs(names)
    writable_folder(folder)
    try:
        with replacing_set(folder, lambda: paths.obsolete) as paths.scratch:
            # Only now are the files of a killed run back in their places.
            paths.reserve(*names)
            yield paths
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
