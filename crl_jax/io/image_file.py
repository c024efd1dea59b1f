"""One image file, upright and with all of its bits and channels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from crl_jax.data.source import MAX_CHANNELS, MAX_PIXELS

SUFFIXES = {
    ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm",
    ".tif", ".tiff", ".webp",
}  # fmt: skip
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_GREY_MODES = {"1", "F", "I", "I;16", "I;16B", "I;16L", "L", "LA"}
# Pillow keeps only the upper 8 bits of these. For each, its colours and whether it has alpha.
_DEEP_PNG = {"LA;16B": (1, True), "RGB;16B": (3, False), "RGBA;16B": (3, True)}
_ORIENTATION_TAG = 0x0112
# By EXIF orientation: whether to swap the axes, and then the steps down and across.
_TURNS = {
    2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip
_UPRIGHT = (False, 1, 1)


class ImageFile(NamedTuple):
    """What a file's header says.

    Attributes:
        reader: Which of `_READERS` gives its pixels whole.
        stored: (height, width), before it is turned by `orientation`.
        colours: The channels other than alpha.
        opaque: The value of an alpha that hides nothing.
        deep: Whether its values are other than unsigned bytes.
        inks: Whether its colours are CMYK.
    """

    path: Path
    reader: str
    stored: tuple[int, int]
    orientation: int
    colours: int
    alpha: bool
    opaque: int
    deep: bool
    inks: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """(height, width), upright."""
        return self.stored[::-1] if _TURNS.get(self.orientation, _UPRIGHT)[0] else self.stored

    def pixels(self) -> np.ndarray:
        """Return (*size, colours + alpha)."""
        with _reading(self.path):
            return _READERS[self.reader](self).reshape(*self.size, self.colours + self.alpha)

    def upright(self, stored: np.ndarray) -> np.ndarray:
        swap, down, across = _TURNS.get(self.orientation, _UPRIGHT)
        return (stored.swapaxes(0, 1) if swap else stored)[::down, ::across]


class _Unsuitable(ValueError):
    """The file is sound, but is not one image that can be used."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (_Unsuitable, Image.DecompressionBombError) as error:
        raise ValueError(f"{path}: {error}") from None
    except Exception as error:  # The three libraries have no common class for their errors.
        if "imagecodecs" in str(error):
            raise ValueError(f"{path} needs a codec: pip install 'crl-jax[codecs]'.") from None
        raise ValueError(
            f"{path} is truncated or damaged, and cannot be read as an image: {error}"
        ) from None


def _with_pillow(file: ImageFile) -> np.ndarray:
    mode = "F" if file.deep else _MODES[file.colours] + "A" * file.alpha
    # Given a name, Pillow maps a plain TIFF into memory, and then scrambles one that is turned.
    with file.path.open("rb") as stream, Image.open(stream) as image:
        image.load()
        return np.asarray(ImageOps.exif_transpose(image).convert(mode))


def _deep_png(file: ImageFile) -> np.ndarray:
    from imagecodecs import png_decode

    return file.upright(png_decode(file.path.read_bytes())[..., : file.colours + file.alpha])


def _deep_ppm(file: ImageFile) -> np.ndarray:
    with Image.open(file.path) as image:
        start = image.tile[0][2]
    return np.fromfile(file.path, ">u2", np.prod(file.stored) * file.colours, offset=start)


def _check_whole(tiff: Any) -> None:
    """tifffile goes on past a broken chain of pages, and fills a cut tile with zeros."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise ValueError(f"it breaks off after page {len(tiff.pages)}")
    if any(max(np.add(p.dataoffsets, p.databytecounts)) > tiff.filehandle.size for p in tiff.pages):
        raise ValueError("it ends before its pixels do")


def _planes(tiff: Any) -> list[Any]:
    """Return the pages other than thumbnails, which must be the channels of one image."""
    pages = [page for page in tiff.pages if not page.is_reduced] or [tiff.pages[0]]
    # ImageJ may describe just the first frame of a stack, and OME the frames of other files too.
    series = tiff.series[0]
    own = pages[0] if series.is_multifile or series.keyframe.is_reduced else series
    frames = own.size // pages[0].size
    if frames != len(pages) or (frames > 1 and own.axes != "CYX") or pages[0].imagedepth > 1:
        raise _Unsuitable(
            "it holds several frames. Save each as a file. If they are channels, the metadata of "
            "ImageJ or OME that says so is absent or truncated."
        )
    return pages


def _with_tifffile(file: ImageFile) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(file.path) as tiff:
        planes = np.concatenate([page.asarray().reshape(page.shaped) for page in _planes(tiff)])
    # The channels lie along the first axis if the file is planar, and else along the last.
    return file.upright(np.moveaxis(planes[:, 0], 0, -1))


_READERS = {"pillow": _with_pillow, "png": _deep_png, "ppm": _deep_ppm, "tiff": _with_tifffile}


def _tiff_header(path: Path) -> ImageFile:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(path) as tiff:
        _check_whole(tiff)
        page = (pages := _planes(tiff))[0]
        orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))
    kind, bits, size = page.photometric, page.bitspersample, (page.imagelength, page.imagewidth)
    channels, extra = len(pages) * page.samplesperpixel, tuple(page.extrasamples)
    alpha = extra in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    deep, inks = bits > 8 or page.dtype.kind in "if", kind == PHOTOMETRIC.SEPARATED
    grey = kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    plain = kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and bits == 8
    # Pillow knows what palettes and other codes for colours stand for, and tifffile does not.
    if len(pages) == 1 and not (deep or inks or (plain and extra != (EXTRASAMPLE.ASSOCALPHA,))):
        return ImageFile(path, "pillow", size, orientation, 1 if grey else 3, alpha, 255, False)
    opaque = 1 if page.dtype.kind == "f" else 2 ** (bits - (page.dtype.kind == "i")) - 1
    colours = channels - alpha
    return ImageFile(path, "tiff", size, orientation, colours, alpha, opaque, deep, inks)


def _pillow_header(path: Path, image: Any) -> ImageFile:
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise _Unsuitable("it holds several frames. Save each as a file.")
    size, mode = image.size[::-1], image.mode
    codec, _, _, layout = image.tile[0] if image.tile else ("", (), 0, "")
    _check_size(size, 1)  # To find a PNG's EXIF, Pillow unpacks it.
    orientation = image.getexif().get(_ORIENTATION_TAG, 1)
    if image.format == "PNG" and layout in _DEEP_PNG:
        return ImageFile(path, "png", size, orientation, *_DEEP_PNG[layout], 65535, True)
    if codec in ("ppm", "ppm_plain") and mode == "RGB" and (top := int(layout[-1])) > 255:
        if codec == "ppm_plain":
            raise _Unsuitable("16-bit colour in a text PPM cannot be read. Save it as binary.")
        return ImageFile(path, "ppm", size, orientation, 3, False, top, True)
    colours, deep = 1 if mode in _GREY_MODES else 4 if mode == "CMYK" else 3, mode[0] in "FI"
    alpha = image.has_transparency_data and not deep
    opaque = 65535 if deep else 255
    return ImageFile(path, "pillow", size, orientation, colours, alpha, opaque, deep, colours == 4)


def _check_size(size: tuple[int, ...], channels: int) -> None:
    if size[0] * size[1] > MAX_PIXELS or channels > MAX_CHANNELS:
        raise _Unsuitable(f"it is past the limit of 4096×4096 pixels and {MAX_CHANNELS} channels.")


def read_header(path: Path) -> ImageFile:
    with _reading(path):
        with path.open("rb") as stream:
            is_tiff = stream.read(2) in (b"II", b"MM")
        if is_tiff:
            file = _tiff_header(path)
        else:
            with Image.open(path) as image:
                file = _pillow_header(path, image)
        _check_size(file.stored, file.colours + file.alpha)
    return file
