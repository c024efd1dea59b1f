"""A folder of image files, read as they are needed."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from crl_jax.data.source import check_shape
from crl_jax.io.columns import listing
from crl_jax.io.image_file import SUFFIXES, ImageFile, read_header
from crl_jax.io.part import natural_order
from crl_jax.observations.base import Observation
from crl_jax.observations.images import Images
from crl_jax.support.spacing import spaced

_SYSTEM_FILES = {"desktop.ini", "thumbs.db"}
_PROBED = 8


class Layout(NamedTuple):
    """What every image of a set is brought to.

    Attributes:
        colours: The channels other than alpha.
        deep: Whether values come as float32 rather than as bytes.
    """

    colours: int
    alpha: bool
    deep: bool


def _images_in(folder: Path) -> list[Path]:
    """Return the image files, and warn of all else that a user could have meant."""
    visible = sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=natural_order)
    inner = [path.name for path in visible if path.is_dir()]
    files = [p for p in visible if not p.is_dir() and p.name.lower() not in _SYSTEM_FILES]
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    others = [path.name for path in files if path.suffix.lower() not in SUFFIXES]
    notes = []
    if inner:
        notes.append(
            f"Its subfolders are not read: {listing(inner)}. Give each as an input if it is "
            "an environment, or else move its images up."
        )
    if others:
        notes.append(
            f"Files of other formats are skipped, {len(others):,} in all: {listing(others)}. "
            "Convert any images among them to PNG or TIFF."
        )
    if not images:
        advice = "Give one folder of images per environment, or the table files themselves."
        raise ValueError(" ".join([f"{folder} holds no images.", advice, *notes]))
    for note in notes:
        warnings.warn(f"{folder}: {note}", stacklevel=2)
    return images


def _colours(files: Sequence[ImageFile]) -> int:
    """Return the channels that all `files` can be brought to. Grey and CMYK can become RGB."""
    if len(kinds := {(file.colours, file.inks) for file in files}) == 1:
        return files[0].colours
    if odd := next((file for file in files if not _can_be_rgb(file)), None):
        other = next(file for file in files if (file.colours, file.inks) != (odd.colours, odd.inks))
        raise ValueError(
            f"The images have {len(kinds)} kinds of channels: {odd.path} has {odd.colours} and "
            f"{other.path} has {other.colours}. Give them all the same."
        )
    return 3


def _can_be_rgb(file: ImageFile) -> bool:
    return file.colours in (1, 3) or (file.inks and file.colours == 4 and not file.deep)


def _is_deep(files: Sequence[ImageFile]) -> bool:
    if len(depths := {file.deep: file.path for file in files}) > 1:
        raise ValueError(
            f"The inputs mix 8-bit images with deeper ones, such as {depths[False]} and "
            f"{depths[True]}. Use one bit depth."
        )
    return files[0].deep


def _brought_to(layout: Layout, file: ImageFile) -> np.ndarray:
    """Return (height, width, channels)."""
    pixels = file.pixels()
    x = pixels[..., : file.colours]
    if file.inks and layout.colours == 3:
        x = np.asarray(Image.frombytes("CMYK", file.size[::-1], x.tobytes()).convert("RGB"))
    x = np.broadcast_to(x[..., : layout.colours], (*file.size, layout.colours))
    if layout.alpha:
        x = np.dstack([x, pixels[..., -1] if file.alpha else np.full(file.size, file.opaque)])
    return x // 256 if file.deep and not layout.deep else x


class ImageFolder:
    """Behaves as an array (files, height, width, channels), in the natural order of the names.

    Attributes:
        layout: It may be set, to go with other folders or with a model.
    """

    def __init__(self, folder: Path) -> None:
        self.files = files = list(map(read_header, _images_in(folder)))
        if odd := next((file for file in files if file.size != files[0].size), None):
            one, other = (f"{f.path} is {f.size[1]}×{f.size[0]}" for f in (files[0], odd))
            raise ValueError(
                f"The images have mixed sizes: {one} and {other}. Bring them to one size."
            )
        self.layout = Layout(_colours(files), False, _is_deep(files))
        check_shape(self.shape)
        # An alpha channel that is opaque everywhere carries nothing.
        alpha = any((f.pixels()[..., -1] != f.opaque).any() for f in files if f.alpha)
        self.layout = self.layout._replace(alpha=alpha)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.files), *self.files[0].size, self.layout.colours + self.layout.alpha)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.layout.deep else np.uint8)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.array([_brought_to(self.layout, file) for file in self.files[rows]], self.dtype)


def _as_fitted(own: Layout, files: Sequence[ImageFile], fitted: Images) -> Layout:
    """Return the layout of the images that a model saw, if `files` can be brought to it."""
    channels, layout = fitted.raw_shape[-1], own
    if channels in (own.colours, own.colours + 1):
        layout = own._replace(alpha=channels > own.colours)
    elif channels == 3 and own.colours in (1, 4):
        layout = own._replace(colours=3, alpha=False)
    elif channels == 4 and own.colours == 1:
        layout = own._replace(colours=3, alpha=True)
    if own.alpha > layout.alpha or own.colours > layout.colours:
        warnings.warn(
            f"The images have {own.colours + own.alpha} channels, and are reduced to the "
            f"{channels} that the model was fitted on. Fit again to use them all.",
            stacklevel=2,
        )
    # A stored model may have seen only the upper byte of colours. It does not say so, but its
    # images were then 256 times dimmer.
    coloured = all(file.opaque == 65535 and file.colours + file.alpha > 1 for file in files)
    if coloured and fitted.high <= 255:
        probes = [_brought_to(layout, file) for file in spaced(list(files), _PROBED)]
        if max(map(np.max, probes)) > 16 * max(fitted.high, 16):
            warnings.warn(
                "The images have 16 bits, and are cut to the 8 that the model was fitted on. Fit "
                "again to use them all.",
                stacklevel=2,
            )
            return layout._replace(deep=False)
    return layout


def align_folders(folders: Sequence[ImageFolder], fitted: Observation | None = None) -> None:
    """Give all `folders` one layout: that of the `fitted` model, or else one that loses nothing."""
    if not (files := [file for folder in folders for file in folder.files]):
        return
    layout = Layout(_colours(files), any(f.layout.alpha for f in folders), _is_deep(files))
    if isinstance(fitted, Images):
        layout = _as_fitted(layout, files, fitted)
    for folder in folders:
        folder.layout = layout
