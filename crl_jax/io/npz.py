"""NumPy's npz files. Arrays of objects are read without running their pickles' code."""

import io
import math
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from crl_jax.io import columns
from crl_jax.io.limits import check_bytes
from crl_jax.io.part import Part, Wanted, from_matrix, reading

_NUMPY_NAMES = ("_reconstruct", "ndarray", "dtype", "scalar", "_convert_to_stringdtype_kwargs")


class _Inert:
    """Stands in for whatever NumPy's pickles call, and only keeps what it is given."""

    arguments: Any = ()
    state: Any = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] != "numpy" or name not in _NUMPY_NAMES:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return _Inert


def _plain(item: Any) -> Any:
    if isinstance(item, _Inert):
        # A NumPy scalar, as its type and its bytes.
        kind, data = item.arguments
        if not re.fullmatch(r"[biufSU]\d+", code := kind.arguments[0]):
            raise pickle.UnpicklingError(f"it holds the type {code}")
        return np.frombuffer(data, kind.state[1] + code).item() if data else ""
    if not isinstance(item, str | bytes | int | float | None):
        raise pickle.UnpicklingError(f"it holds a {type(item).__name__}")
    return item


def _objects(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """Return the text and numbers in the pickle of an array of `shape`."""
    # The unpickler would reserve memory for any place in its memo that the data names.
    for operation, place, _ in pickletools.genops(data):
        if operation.name.endswith("PUT") and int(place or 0) > len(data):
            raise pickle.UnpicklingError("it is damaged")
    items = _PlainUnpickler(io.BytesIO(data)).load().state[-1]
    if not isinstance(items, list) or len(items) != math.prod(shape):
        raise pickle.UnpicklingError("it is damaged")
    items = list(map(_plain, items))
    numeric = all(isinstance(item, int | float) for item in items)
    return np.array(items, None if numeric else object).reshape(shape)


class _Arrays(Mapping[str, np.ndarray]):
    """The arrays of an archive, each read when it is asked for, with bytes as text."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, encoding: str) -> None:
        self._path, self._archive, self._encoding = path, archive, encoding
        self.members = {n.removesuffix(".npy"): n for n in archive.namelist() if n.endswith(".npy")}

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def _stored(self, name: str) -> np.ndarray:
        member = self.members[name]
        with reading(self._path, "an npz file", MemoryError), self._archive.open(member) as file:
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if not dtype.hasobject:
                file.seek(0)
                return npy.read_array(file, allow_pickle=False)
            data = file.read()
        try:
            return _objects(data, shape)
        # A bad pickle can raise nearly anything.
        except Exception as error:
            raise ValueError(
                f"{self._path}: the array {name!r} holds pickled objects other than text and "
                f"numbers ({error}), and loading those could run code. Save it with .astype(str)."
            ) from None

    def __getitem__(self, name: str) -> np.ndarray:
        if (array := self._stored(name)).dtype.kind not in "SO":
            return array
        try:
            items = [v.decode(self._encoding) if isinstance(v, bytes) else v for v in array.flat]
        except UnicodeError:
            raise ValueError(
                f"{self._path}: the array {name!r} is not {self._encoding.upper()} text. Name its "
                "encoding, as in --encoding=cp1252."
            ) from None
        return np.array(items, object).reshape(array.shape)


def read_npz(path: Path, wanted: Wanted) -> Part:
    with reading(path, "an npz file"):
        archive = zipfile.ZipFile(path)
    with archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()))
        arrays = _Arrays(path, archive, wanted.dialect.encoding)
        if wanted.layer in (None, "X"):
            only = next(iter(arrays)) if len(arrays) == 1 else "X"
            key = columns.find_name("X", list(arrays)) or only
        else:
            key = columns.require(path, wanted.layer or "", list(arrays), "--layer", "array")
        x, names = arrays.get(key), arrays.get("features")
        for taken in (key, "features"):
            arrays.members.pop(taken, None)
        features = None if names is None else names.astype(str).ravel().tolist()
        return from_matrix(path, x, features, arrays, wanted)
