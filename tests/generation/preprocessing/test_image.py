import io

import numpy as np
import pytest
from PIL import Image

import tracedmodule as tm
from tests.generation.preprocessing.carriers import carrier

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = RGB[..., 0]


def seen(source, **settings):
    """The first image as the model gets it, with the channels last."""
    return np.moveaxis(tm.preprocess(carrier(image=settings), image=source)["pixel_values"][0], 0, -1)


def saved(picture, format="PNG", **options):
    stream = io.BytesIO()
    picture.save(stream, format, **options)
    return stream.getvalue()


def test_every_way_to_give_an_image(tmp_path):
    data, path = saved(Image.fromarray(RGB)), tmp_path / "named wrongly.jpg"
    path.write_bytes(data)
    for source in (RGB, Image.fromarray(RGB), data, io.BytesIO(data), path, str(path), [RGB, data]):
        assert np.array_equal(seen(source), RGB)


@pytest.mark.parametrize(
    "source",
    [
        GREY,
        GREY[..., None],
        saved(Image.fromarray(GREY)),
        saved(Image.fromarray(GREY).convert("P"), "GIF"),
        saved(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257), "PPM"),
    ],
    ids=["array", "one channel", "png", "palette", "cmyk", "16 bits", "16-bit pgm"],
)
def test_grey_becomes_three_equal_channels(source):
    assert np.array_equal(seen(source), np.dstack([GREY] * 3))


def test_what_is_transparent_is_white():
    alpha = np.resize(np.array([0, 255, 128], np.uint8), GREY.shape)
    opacity = alpha[..., None] / 255
    blended = RGB * opacity + 255 * (1 - opacity)
    np.testing.assert_allclose(seen(saved(Image.fromarray(np.dstack([RGB, alpha])))), blended, atol=1)
    keyed = saved(Image.fromarray(GREY), transparency=int(GREY[0, 0]))
    assert np.array_equal(seen(keyed)[..., 0], np.where(GREY[0, 0] == GREY, 255, GREY))


@pytest.mark.parametrize(("orientation", "stored"), [(6, np.rot90(RGB)), (3, RGB[::-1, ::-1]), (2, RGB[:, ::-1])])
def test_a_photo_is_turned_upright(orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.array_equal(seen(saved(Image.fromarray(stored), exif=exif)), RGB)


def test_a_crop_may_halve_its_margin_as_torchvision_does():
    assert np.array_equal(seen(RGB, crop=[3, 4], crop_rounds=True), RGB[2:5, 2:6])
    assert np.array_equal(seen(RGB, crop=[3, 4]), RGB[1:4, 2:6])


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "it is in none of JPEG"),
        (saved(Image.fromarray(RGB))[:-60], "cannot read the image"),
        (saved(Image.fromarray(GREY.astype(np.float32)), "TIFF"), "no known range"),
        (RGB / 255, r"This is float64\[6, 9, 3\]"),
        (RGB[:0], "no pixels"),
        ([], "empty"),
        ([RGB, RGB[:5]], "one at a time"),
        (np.zeros((1, 30_000), np.uint8), "the limit is 64,000,000"),
    ],
    ids=range(8),
)
def test_a_bad_image_is_refused(source, fault):
    with pytest.raises(tm.GuardError, match=fault):
        seen(source, shortest_edge=64)
