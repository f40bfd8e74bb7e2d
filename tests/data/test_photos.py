"""Photos of every depth, layout and format give the 8-bit picture of the same scene."""

import base64
from contextlib import suppress

import cv2
import numpy as np
import pytest
import tifffile
from helpers import QUICK, TINY, photo, same_weights, save, scenes
from PIL import Image, ImageOps

import segrow
from segrow import SegrowError
from segrow.data import images
from segrow.data.images import find_images, read_image, read_mask, upright_size

HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAIIAAgAAAAACRwABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADA"
    "aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAr"
    "QgEBA3AAAAMAkAAAAwAAAwAeoCCBhZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAAB"
    "AA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAYAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEF"
    "gQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAK5tZGF0AAAAfigBrwng4wucuq///2JD/e/3Y7//zxiOIZuI"
    "eUcX9LQ2/9nzJX+ipMFTyrrrjdlqut85SGCmzNfNypTdjvMnszKqjnLpVqdQHPhLKElnfw2nlYiuoksKp5KYtm/BfDOW"
    "XRruWE2R1KTGfVPvBBXrnmpEWdmR9Ya+RS/N104EGwAAAAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEABgAAAAAAAA=="
)
"""96x64, red on the left and blue on the right, stored on its side as a phone does."""
PICTURE = photo(40, 60)
COPIES = {
    "8 in 16 bits": lambda p: p.astype(np.uint16),
    **{f"{n} bits": lambda p, n=n: p.astype(np.uint16) << (n - 8) for n in (10, 11, 12, 14)},
    "12 bits, stretched": lambda p: (p * (4095 / 255)).round().astype(np.uint16),
    "16 bits": lambda p: p.astype(np.uint16) * 257,
    "12 in 32 bits": lambda p: p.astype(np.int32) * 16,
    "signed": lambda p: p.astype(np.int16) * 8 - 1024,
    "thermal": lambda p: p.astype(np.uint16) * 4 + 29_000,
    "float to 1": lambda p: (p / 255).astype(np.float32),
    "half float": lambda p: (p / 255).astype(np.float16),
    "float to 255": lambda p: p.astype(np.float32),
    "float around 0": lambda p: p / 127.5 - 1,
    "float in hundreds": lambda p: (p * 2.7 + 130).astype(np.float32),
    "tiny float": lambda p: (p * 1e-6).astype(np.float32),
}


def as_rgb(values):
    return np.broadcast_to(np.atleast_3d(values), (*values.shape[:2], 3))


def assert_near(found, expected, by=1):
    assert found.dtype == np.uint8
    assert np.abs(found.astype(int) - as_rgb(expected)).max() <= by


@pytest.mark.parametrize("picture", [PICTURE, PICTURE[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("kind", COPIES)
def test_a_deep_copy_reads_as_the_8_bit_photo(kind, picture, tmp_path):
    values = COPIES[kind](picture)
    colours = "rgb" if values.ndim == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=colours, compression="lzw")
    sources = [tmp_path / "a.tif", values]
    for name in ("a.png", "a.pnm") if values.dtype == np.uint16 else ():
        cv2.imwrite(tmp_path / name, np.atleast_3d(values)[..., ::-1])
        sources.append(tmp_path / name)
    for source in sources:
        assert_near(read_image(source), picture)


@pytest.mark.parametrize(
    ("kind", "stray", "count"),
    [
        ("12 bits", 65535, 1),
        ("float to 1", np.nan, 30),
        ("float to 1", -3.4e38, 30),
        ("float in hundreds", np.inf, 30),
        ("float in hundreds", -9999, 30),
    ],
)
def test_hot_and_missing_pixels_do_not_set_the_range(kind, stray, count, tmp_path):
    values = COPIES[kind](PICTURE[..., 0])
    values[0, :count] = stray
    tifffile.imwrite(
        tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999", True)][: count - 1]
    )
    assert_near(read_image(tmp_path / "a.tif")[1:], PICTURE[1:, :, 0])


BANDS = np.dstack([PICTURE, photo(40, 60, seed=1)[..., :2]])
PLANES = BANDS.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (BANDS, {"planarconfig": "contig", "photometric": "minisblack"}),
        (PLANES, {"planarconfig": "separate", "photometric": "minisblack"}),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (BANDS, {}),
    ],
)
def test_the_bands_in_use_are_named_and_can_be_chosen(values, options, tmp_path, caplog):
    tifffile.imwrite(file := tmp_path / "a.tif", values.astype(np.uint16) << 4, **options)
    assert np.array_equal(read_image(file), PICTURE)
    assert "have 5 bands. Bands 1, 2 and 3 are read" in caplog.text
    assert upright_size(file) == (40, 60)
    for bands, expected in (("5,4,1", BANDS[..., [4, 3, 0]]), (4, BANDS[..., 3])):
        assert_near(read_image(file, images.Rendering(bands=bands)), expected, by=0)
    with pytest.raises(SegrowError, match="5 bands, and band 6"):
        read_image(file, images.Rendering(bands=6))


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_pages_are_frames_and_none_is_dropped_unsaid(name, tmp_path):
    pages = [photo(20, 30, seed)[..., 0] for seed in range(3)]
    first, *others = map(Image.fromarray, pages)
    first.save(file := tmp_path / name, save_all=True, append_images=others, lossless=True)
    for read in (read_image, read_mask):
        with pytest.raises(SegrowError, match="has 3 pages"):
            read(file)
    assert images.count_pages(file) == 3
    assert np.array_equal([*images.read_pages(file)], [*map(as_rgb, pages)])
    assert np.array_equal(read_image(file, page=2), as_rgb(pages[2]))
    assert np.array_equal(read_mask(file, page=1), pages[1])


def test_a_grey_gif_mask_gives_its_levels_though_its_palette_was_renumbered(tmp_path):
    save(tmp_path / "a.gif", mask := np.eye(4, dtype=np.uint8) * 2)
    assert np.array_equal(read_mask(tmp_path / "a.gif"), mask)


def test_thumbnails_and_previews_are_no_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(PICTURE[:7, :9], subfiletype=1)
        file.write(PICTURE)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PICTURE)
    preview = [Image.fromarray(PICTURE[:8, :8])]
    save(tmp_path / "a.jpg", PICTURE, format="MPO", save_all=True, append_images=preview)
    assert read_image(tmp_path / "a.jpg").shape == PICTURE.shape


def test_phone_and_web_formats_are_read_and_the_rest_is_named(tmp_path):
    picture, exif = np.zeros((64, 96, 3), np.uint8), Image.Exif()
    picture[:, :48, 0] = picture[:, 48:, 2] = 200
    exif[0x0112] = 6
    (tmp_path / "a.HEIC").write_bytes(HEIC)
    save(tmp_path / "b.avif", np.rot90(picture), exif=exif.tobytes())
    save(tmp_path / "c.jfif", np.rot90(picture), exif=exif.tobytes())
    save(tmp_path / "d.gif", picture)
    for name in ("e.cr2", "f.psd", "classes.txt", ".DS_Store"):
        (tmp_path / name).touch()
    found = [*find_images(tmp_path)]
    assert [file.stem for file in found] == [*"abcd"]
    for file in found:
        assert upright_size(file) == (64, 96)
        assert np.abs(read_image(file).astype(int) - picture).mean() < 4
    (note,) = images.skipped_notes(tmp_path)
    assert "2 files" in note
    assert note.endswith("e.cr2, f.psd.")
    with pytest.raises(SegrowError, match="blurs class values"):
        read_mask(tmp_path / "b.avif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_tiff_has_the_size_that_it_is_read_at(orientation, tmp_path):
    stored = Image.fromarray(PICTURE[..., 0])
    stored.getexif()[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored))
    stored.save(file := tmp_path / "a.tif", exif=stored.getexif())
    assert upright_size(file) == upright.shape
    assert np.array_equal(read_image(file), as_rgb(upright))
    assert np.array_equal(read_mask(file), upright)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, "tiff_lzw") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")),
        ("1", "group4"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("YCbCr", "raw"),
    ],
)
def test_ordinary_tiffs_read_as_in_pillow(mode, compression, tmp_path):
    image = Image.fromarray(scenes(1, ["car"])[0].image).convert(mode)
    image.save(file := tmp_path / "a.tif", compression=compression)
    with Image.open(file) if compression == "jpeg" else image as expected:
        assert_near(read_image(file), np.asarray(expected.convert("RGB")), by=3 * (mode == "YCbCr"))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_stack_that_is_cut_short_is_never_read_as_a_shorter_one(compression, tmp_path):
    first, *others = (Image.fromarray(photo(6, 8, seed)) for seed in range(3))
    file = tmp_path / "a.tif"
    first.save(file, save_all=True, append_images=others, compression=compression)
    whole, pages = file.read_bytes(), [*images.read_pages(file)]
    for end in range(0, len(whole), 7):
        file.write_bytes(whole[:end])
        with suppress(SegrowError):
            assert np.array_equal([*images.read_pages(file)], pages)


def write_set(root, copy):
    """The last photo is dark: by itself, a 12-bit copy of it would pass for a 10-bit photo."""
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for index, sample in enumerate(scenes(3, ["car"])):
        pixels = sample.image // 4 if index == 2 else sample.image
        tifffile.imwrite(root / "images" / f"{index}.tif", copy(pixels), photometric="rgb")
        save(root / "masks" / f"{index}.png", sample.labels.mask_of(["car"]).astype(np.uint8))
    (root / "classes.txt").write_text("background\ncar")
    return root


def test_a_model_keeps_the_range_of_its_training_photos(tmp_path):
    plain = segrow.train(write_set(tmp_path / "8", np.asarray), **TINY, **QUICK)
    data = write_set(tmp_path / "12", COPIES["12 bits"])
    assert same_weights(segrow.train(data, out=tmp_path / "model", **TINY, **QUICK), plain)
    kept = segrow.load(tmp_path / "model")._state.segmenter.network.settings.photos
    for dark in (PICTURE // 4, PICTURE // 24):
        assert np.array_equal(read_image(COPIES["12 bits"](dark), kept), dark)
    for kind in ("16 bits", "8 in 16 bits", "float to 1", "float in hundreds"):
        assert_near(read_image(COPIES[kind](PICTURE), kept), PICTURE)
    assert "photos" not in plain._state.segmenter.network.settings.model_dump()


def test_levels_can_be_set_by_hand():
    rendering = images.Rendering(levels="1000,1255")
    assert np.array_equal(read_image(PICTURE // 2 + np.uint16(1000), rendering), PICTURE // 2)
