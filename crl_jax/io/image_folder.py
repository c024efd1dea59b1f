"""A folder of image files, read as they are needed."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from crl_jax.data.source import check_shape

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_GREY_MODES = {"1", "F", "I", "I;16", "I;16B", "I;16L", "L", "LA"}
_QUARTER_TURNS = {5, 6, 7, 8}
_ORIENTATION_TAG = 0x0112


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


class ImageFolder:
    """Behaves as an array (files, height, width, channels), in the natural order of the names.

    Attributes:
        grey: Whether images come with one channel rather than three. It may be set.
    """

    def __init__(self, folder: Path) -> None:
        visible = (path for path in folder.iterdir() if not path.name.startswith("."))
        self.files = sorted((p for p in visible if p.suffix.lower() in _SUFFIXES), key=_natural)
        if not self.files:
            raise ValueError(
                f"{folder} holds no images. Give one folder of images per environment, or the "
                "table files themselves."
            )
        sizes, modes = zip(*map(self._header, self.files), strict=True)
        for file, size in zip(self.files, sizes, strict=True):
            if size != sizes[0]:
                raise ValueError(
                    f"The images have mixed sizes: {self.files[0]} is {sizes[0][0]}×{sizes[0][1]} "
                    f"and {file} is {size[0]}×{size[1]}. Bring them to one size."
                )
        depths = {mode[0] in "FI" for mode in modes}
        if len(depths) > 1:
            raise ValueError(f"{folder} mixes 8-bit images with deeper ones. Use one bit depth.")
        self._size, self.grey = sizes[0], set(modes) <= _GREY_MODES
        self.dtype = np.dtype(np.float32 if depths.pop() else np.uint8)
        check_shape(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.files), *self._size[::-1], 1 if self.grey else 3)

    @staticmethod
    def _header(file: Path) -> tuple[tuple[int, ...], str]:
        try:
            with Image.open(file) as image:
                turned = image.getexif().get(_ORIENTATION_TAG) in _QUARTER_TURNS
                if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                    raise ValueError(f"{file} holds several frames. Save each as a file.")
                return image.size[:: -1 if turned else 1], image.mode
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"{file} cannot be read as an image: {error}") from None

    def _pixels(self, file: Path) -> np.ndarray:
        mode = "F" if self.dtype == np.float32 else "L" if self.grey else "RGB"
        try:
            with Image.open(file) as image:
                return np.atleast_3d(np.asarray(ImageOps.exif_transpose(image).convert(mode)))
        except OSError as error:
            raise ValueError(f"{file} is truncated or damaged: {error}") from None

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.array([self._pixels(file) for file in self.files[rows]])
