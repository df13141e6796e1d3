"""From a picture to `pixel_values`, with Pillow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.errors import PreprocessingError
from tracedmodule.generation.preprocessing import media
from tracedmodule.generation.preprocessing.settings import ImageSettings
from tracedmodule.graph.printer import printable
from tracedmodule.ops.dtypes import Array
from tracedmodule.utils.extras import import_extra

Picture = Any  # Pillow's image

MAX_PIXELS = 64_000_000  # after resizing, which makes a very narrow image very long
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")  # some of Pillow's others start a program


def is_batch(source: object) -> bool:
    return isinstance(source, list | tuple)


def read(source: Any) -> Picture:
    """A file, an array or Pillow's image as a viewer shows it: upright, in RGB, and white where it is transparent."""
    pillow = import_extra("PIL.Image")
    if isinstance(source, pillow.Image):
        return _as_shown(source)
    if not media.is_file(source):
        return _as_shown(pillow.fromarray(_checked_pixels(source)))
    name = media.name_of(source, "the image")
    with media.opened(source) as stream:
        try:
            return _as_shown(pillow.open(stream, formats=_FORMATS))
        except pillow.UnidentifiedImageError:
            raise PreprocessingError(f"cannot read {name}: it is in none of {', '.join(_FORMATS)}") from None
        except Exception as error:  # each of Pillow's decoders reports damage in its own way
            raise PreprocessingError(f"cannot read {name}: {printable(str(error))}") from error


def _checked_pixels(source: Any) -> Array:
    pixels = np.asarray(source)
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or channels > 4:
        raise PreprocessingError(
            "an image must be a file, Pillow's image, or a uint8 array [height, width] or [height, width, channels]. "
            f"This is {pixels.dtype}{list(pixels.shape)}"
        )
    return pixels.reshape(pixels.shape[:2]) if channels == 1 else pixels


def _as_shown(picture: Picture) -> Picture:
    pillow = import_extra("PIL.Image")
    if 0 in picture.size:
        raise PreprocessingError("the image has no pixels")
    if picture.format == "PPM" and picture.mode == "I":  # Pillow widens that format's 16 bits
        picture = picture.convert("I;16")
    picture = import_extra("PIL.ImageOps").exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        picture = pillow.fromarray(_eight_bits(picture))
    if picture.has_transparency_data:
        picture = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def _eight_bits(picture: Picture) -> Array:
    """Pillow's own conversion of 16-bit grey clips it, and so makes nearly all of it white."""
    if not picture.mode.startswith("I;16"):
        raise PreprocessingError("the pixels have 32 bits, and so no known range. Convert them to 8 or 16 bits")
    levels = np.asarray(picture)
    grey = np.where(levels == picture.info.get("transparency", -1), 255, levels >> 8)
    return grey.astype(np.uint8)


def _resized_shape(height: int, width: int, settings: ImageSettings) -> Sequence[int]:
    if settings.shortest_edge is None:
        return settings.size or (height, width)
    short, long = sorted((height, width))
    wanted: float = settings.shortest_edge
    if settings.longest_edge and long / short * wanted > settings.longest_edge:
        wanted = settings.longest_edge * short / long
    if round(wanted) == short:
        return height, width
    short, long = max(1, round(wanted)), int(wanted * long / short)
    return (short, long) if height <= width else (long, short)


def _check_area(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise PreprocessingError(
            f"the image would become {width:,} by {height:,} pixels, and the limit is {MAX_PIXELS:,} in all. Crop it"
        )


def _cropped(picture: Picture, height: int, width: int, rounds: bool) -> Picture:
    """The middle of a picture. Black fills what it lacks."""
    _check_area(height, width)
    margins = picture.height - height, picture.width - width
    top, left = (round(margin / 2) if rounds else margin // 2 for margin in margins)
    return picture.crop((left, top, left + width, top + height))


def _pixels(picture: Picture, settings: ImageSettings) -> Array:
    height, width = _resized_shape(picture.height, picture.width, settings)
    _check_area(height, width)
    picture = picture.resize((width, height), settings.resample)
    if settings.crop:
        picture = _cropped(picture, settings.crop[0], settings.crop[1], settings.crop_rounds)
    scaled = (np.asarray(picture, np.float64) * settings.scale).astype(np.float32)
    normalized = (scaled - np.array(settings.mean, np.float32)) / np.array(settings.std, np.float32)
    channels = np.moveaxis(normalized, -1, 0)
    return channels[::-1] if settings.bgr else channels


def inputs(sources: Sequence[object], settings: ImageSettings) -> dict[str, Array]:
    """`pixel_values` for a batch of images, and `pixel_mask` if the model pads them."""
    images = [_pixels(read(source), settings) for source in sources]
    shapes = [image.shape[1:] for image in images]
    if len(set(shapes)) > 1 and not settings.pads:
        raise PreprocessingError(f"these images become {shapes[:4]} in size, so give them to the model one at a time")
    height, width = np.max(shapes, axis=0)
    batch, mask = np.zeros((len(images), 3, height, width), np.float32), np.zeros((len(images), height, width), bool)
    for number, (rows, columns) in enumerate(shapes):
        batch[number, :, :rows, :columns] = images[number]
        mask[number, :rows, :columns] = True
    return {"pixel_values": batch, "pixel_mask": mask.astype(np.int64)} if settings.pads else {"pixel_values": batch}
