"""Image files give every bit and channel that they hold, or the user is told."""

import struct
import sys
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageOps

from crl_jax import cli, load
from crl_jax.data.source import Source
from crl_jax.io import readers
from crl_jax.observations.images import Images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def noise(channels, dtype=np.uint8, size=(7, 9)):
    top = 255 if dtype == np.uint8 else 65535
    return np.random.default_rng(channels).integers(top, size=(*size, channels)).astype(dtype)


def read(*folders, fitted=None):
    source = Source(readers.rows_of([readers.read_part(f, None) for f in folders], None, fitted))
    return source.read(0, source.shape[0])


def png(path, x, orientation=None):
    content = imagecodecs.png_encode(np.ascontiguousarray(x))
    if orientation:
        (exif := Image.Exif())[0x0112] = orientation
        chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
        chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        content = content[:33] + chunk + content[33:]
    path.mkdir(exist_ok=True)
    (path / "a.png").write_bytes(content)
    return path


def tiff(path, x, planar=False, orientation=1, **more):
    kind = "rgb" if x.shape[-1] in (3, 4) else "minisblack"
    options = {"photometric": kind, "extratags": [(0x0112, "H", 1, orientation)]}
    if x.shape[-1] > 1:
        options["planarconfig"] = "separate" if planar else "contig"
    x = np.moveaxis(x, -1, 0) if planar else x
    tifffile.imwrite(path / "a.tif", x.squeeze(), **options | more)


def stack(path, x, **more):
    tifffile.imwrite(path / "a.tif", np.moveaxis(x, -1, 0), photometric="minisblack", **more)


WRITERS = {
    "png": png,
    "tiff": tiff,
    "planar": lambda path, x: tiff(path, x, planar=True),
    "packed": lambda path, x: tiff(path, x, compression="lzw", byteorder=">", tile=(16, 16)),
    "imagej": lambda path, x: stack(path, x, imagej=True, metadata={"axes": "CYX"}),
    "ome": lambda path, x: stack(path, x, ome=True, metadata={"axes": "CYX"}),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_bit_and_channel_is_read(kind, dtype, tmp_path):
    for channels in range(1, 5 if kind == "png" else 7):
        WRITERS[kind](tmp_path, x := noise(channels, dtype))
        np.testing.assert_array_equal(read(tmp_path), x[None])


def test_floats_signs_inks_and_an_unnamed_fourth_channel(tmp_path):
    for x, more in (
        (noise(3, np.float32) / 7, {}),
        (noise(3, np.int16), {}),
        (noise(4), {"photometric": "separated"}),
        (noise(4), {"extrasamples": ["unspecified"]}),
    ):
        tiff(tmp_path, x, **more)
        np.testing.assert_array_equal(read(tmp_path), x[None])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turned_images_come_upright(orientation, tmp_path):
    def upright(x):
        (image := Image.fromarray(x.squeeze())).getexif()[0x0112] = orientation
        return np.atleast_3d(ImageOps.exif_transpose(image))[None]

    x, deep = noise(3), png(tmp_path / "deep", noise(3) * np.uint16(257), orientation)
    np.testing.assert_array_equal(read(deep), upright(x) * 257.0)
    np.testing.assert_array_equal(read(png(deep, x, orientation)), upright(x))
    (deep / "a.png").unlink()
    ramp = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    for stored, seen, more in (
        (x, x, {}),
        (x, x, {"planar": True}),
        (grey := noise(1), grey, {}),
        (grey, 255 - grey, {"photometric": "miniswhite"}),
        (grey, 255 - grey, {"photometric": "miniswhite", "compression": "lzw"}),
        (grey, grey.repeat(3, 2), {"photometric": "palette", "colormap": ramp}),
    ):
        tiff(deep, stored, orientation=orientation, **more)
        np.testing.assert_array_equal(read(deep), upright(seen))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_alpha_is_kept_only_if_some_image_uses_it(dtype, tmp_path):
    x = noise(4, dtype)
    opaque = np.dstack([x[..., :3], np.full((7, 9), np.iinfo(dtype).max, dtype)])
    folders = [png(tmp_path / str(i), one) for i, one in enumerate((opaque, x[..., :3], x))]
    np.testing.assert_array_equal(read(*folders[:2]), [x[..., :3]] * 2)
    np.testing.assert_array_equal(read(*folders), [opaque, opaque, x])


def model_of(x):
    return Images(x.shape, x, 1.0, float(x.min()), float(x.max()))


def test_images_are_brought_to_what_a_model_saw(tmp_path):
    x, deep = noise(4), noise(3, np.uint16)
    found = read(png(tmp_path, x[..., :3]), fitted=model_of(x))[0]
    assert (found[..., :3] == x[..., :3]).all() and (found[..., 3] == 255).all()
    for kept in (deep, deep // 300):
        np.testing.assert_array_equal(read(png(tmp_path, kept), fitted=model_of(kept))[0], kept)
    for stored, note in ((x, "4 channels"), (deep, "16 bits"), (noise(2, np.uint16), "are")):
        seen = np.asarray(Image.open(png(tmp_path, stored) / "a.png").convert("RGB"))
        with pytest.warns(UserWarning, match=note):
            np.testing.assert_array_equal(read(tmp_path, fitted=model_of(seen))[0], seen)


def test_a_stored_model_of_three_channels_takes_rgba(tmp_path):
    model = Path(__file__).parent / "fixtures/format2/conv.safetensors"
    x = noise(4, size=load(model)._model.observation.raw_shape[:2])
    with pytest.warns(UserWarning, match="4 channels"):
        read(png(tmp_path / "in", x), fitted=load(model)._model.observation)
    x[..., 3] = 255
    out = tmp_path / "z.csv"
    assert cli.main(["transform", str(model), str(png(tmp_path / "in", x)), f"--out={out}"]) == 0
    np.testing.assert_allclose(pd.read_csv(out), load(model).transform(x[None, ..., :3]), atol=1e-5)


def test_jfif_ppm_and_cmyk_among_rgb(tmp_path):
    image = Image.fromarray(noise(3))
    image.save(tmp_path / "1.jfif", "JPEG")
    image.save(tmp_path / "2.ppm")
    image.convert("CMYK").save(tmp_path / "3.jpg")
    image.convert("L").save(tmp_path / "4.pgm")
    image.convert("1").save(tmp_path / "5.tif")
    image.save(tmp_path / "6.webp", lossless=True)
    image.convert("P").save(tmp_path / "7.gif")
    expected = [Image.open(path).convert("RGB") for path in sorted(tmp_path.iterdir())]
    np.testing.assert_array_equal(read(tmp_path), list(map(np.asarray, expected)))


def test_a_ppm_of_16_bits(tmp_path):
    x = noise(3, np.uint16)
    (tmp_path / "a.ppm").write_bytes(b"P6\n# note\n9 7\n65535\n" + x.astype(">u2").tobytes())
    np.testing.assert_array_equal(read(tmp_path), x[None])


def test_what_is_skipped_is_named(tmp_path):
    png(tmp_path / "plate2", noise(3))
    with pytest.raises(ValueError, match="no images.*subfolders.*'plate2'"):
        read(tmp_path)
    for name in ("b.heic", "Thumbs.db", ".DS_Store"):
        (tmp_path / name).touch()
    with pytest.warns(UserWarning) as caught:
        assert len(read(png(tmp_path, noise(3)))) == 1
    assert "'plate2'" in str(caught[0].message) and "1 in all: 'b.heic'" in str(caught[1].message)


def test_frames_are_refused_and_a_thumbnail_is_not(tmp_path):
    x = noise(5)
    for more in ({}, {"metadata": None}, {"imagej": True, "metadata": {"axes": "ZYX"}}):
        for first_only in (False, True)[: 1 + (more != {"metadata": None})]:
            stack(tmp_path, x, truncate=first_only, **more)
            with pytest.raises(ValueError, match="several frames"):
                read(tmp_path)
    tiff(tmp_path, noise(3), metadata=None)
    tiff(tmp_path, noise(3, size=(3, 3)), metadata=None, append=True, subfiletype=1)
    np.testing.assert_array_equal(read(tmp_path), noise(3)[None])


def test_images_that_do_not_go_together_are_named(tmp_path):
    tiff(tmp_path, noise(5))
    with pytest.raises(ValueError, match="a.tif has 5 and .*a.png has 3"):
        read(png(tmp_path, noise(3)))
    tiff(tmp_path, noise(3, np.uint16))
    with pytest.raises(ValueError, match="one bit depth"):
        read(tmp_path)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_cut_file_is_refused_or_whole(kind, tmp_path):
    warnings.simplefilter("ignore")
    WRITERS[kind](tmp_path, x := noise(3, np.uint16, (20, 20)))
    whole = (path := next(tmp_path.iterdir())).read_bytes()
    for length in (0, 6, 9, *np.random.default_rng(0).integers(len(whole), size=25)):
        path.write_bytes(whole[:length])
        try:
            found = read(tmp_path)
        except ValueError as error:
            assert "truncated" in str(error), length
        else:
            np.testing.assert_array_equal(found, x[None], err_msg=str(length))


def test_a_missing_codec_is_named(tmp_path, monkeypatch):
    png(tmp_path / "deep", noise(3, np.uint16))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(ValueError, match=r"crl-jax\[codecs\]"):
        read(tmp_path / "deep")
