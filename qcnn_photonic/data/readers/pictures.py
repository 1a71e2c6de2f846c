"""One image file, read as a viewer shows it and at its full depth."""

import io
import re
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile

from ...errors import InputError
from ..assemble import Request, assemble, reading
from ..dataset import Dataset
from ..pixels import check_bytes, check_room

# Pillow's other formats include EPS, which it opens by running Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# HEIC is here so that a phone's photos are reported as unreadable, not skipped as strays.
_SUFFIXES = ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .pbm .pgm .ppm .pnm .avif .heic .heif"
_BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANES, _SAMPLE_FORMAT = 258, 262, 284, 339  # TIFF tags
_WHITE_IS_ZERO, _SEPARATE, _SIGNED = 0, 2, (2,)
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_picture(name: str) -> bool:
    """Whether this is the name of an image file."""
    return name.strip().lower().endswith(tuple(_SUFFIXES.split()))


def read_picture(path: Path, request: Request, label: str = "") -> Dataset:
    """Read one image file."""
    if path.suffix.lower() in (".heic", ".heif"):
        raise InputError(f"Cannot read {path}: HEIC photos are not supported. Convert them to JPEG, or remove them.")
    # Pillow warns of odd metadata, and of sizes that check_bytes judges.
    with reading(path, f"an image ({', '.join(_FORMATS)})"), warnings.catch_warnings(action="ignore"):
        pixels = _decode(path, request)
        return assemble(str(path), pixels[None], [label], replace(request, shape=pixels.shape), [str(path)])


def _open(path: Path) -> ImageFile:
    """Open an image from its bytes. Given a path, Pillow maps a rotated TIFF with the wrong row length."""
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Remove it.")
    return Image.open(io.BytesIO(path.read_bytes()), formats=_FORMATS)


def _decode(path: Path, request: Request) -> np.ndarray:
    """Decode a file to (H, W, 1 or 3) levels. An image that is too large is refused from its header."""
    image = _open(path)
    check_bytes(f"{path} ({image.height:,}×{image.width:,} pixels)", 24 * image.height * image.width)
    check_room(path, 1, request.size or request.image_size or (image.height, image.width), 1)
    if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO is a camera's JPEG
        raise InputError(f"{path} holds several frames. Save each image as a file of its own.")
    transparent = image.info.get("transparency") if image.mode in ("L", "I", "I;16", "RGB") else None
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith(("I", "F")) or tags.get(_SAMPLE_FORMAT) == _SIGNED:
        levels = _deep_grey(path, image, tags)
    elif _has_deep_channels(image, tags):
        levels = _deep_colour(path, image, tags)
    else:
        levels = _upright(image, None if image.mode in ("L", "RGB") else "RGBA")
    return _on_a_page(np.atleast_3d(levels), transparent)


def _upright(image: ImageFile, mode: str | None = None) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image if mode is None else image.convert(mode))


def _on_a_page(pixels: np.ndarray, transparent: Any) -> np.ndarray:
    """Lay a transparent image on white, or on black if all its ink is white too and would vanish."""
    if transparent is None and (pixels.shape[2] < 4 or pixels[..., 3].min() == np.iinfo(pixels.dtype).max):
        return pixels[..., :3]
    levels, white = pixels[..., :3], np.iinfo(pixels.dtype).max
    opacity = pixels[..., 3:] / white if transparent is None else (levels != transparent).any(2, keepdims=True) * 1.0
    page = 0 if (levels[opacity[..., 0] > 0] == white).all() else white
    return levels * opacity + page * (1 - opacity)


def _decoder_arguments(tile: Any) -> tuple[Any, ...]:
    """The arguments of a tile's decoder. The first is Pillow's "raw mode", which says how bytes become pixels."""
    return tile.args if isinstance(tile.args, tuple) else (tile.args,)


def _deep_grey(path: Path, image: ImageFile, tags: Any) -> np.ndarray:
    """Read (H, W) grey levels that `convert` would clip, and apply the TIFF tags that Pillow ignores for them."""
    inverted, signed = tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO, tags.get(_SAMPLE_FORMAT) == _SIGNED
    if inverted and image.mode == "F":
        raise InputError(f"{path} says that zero is white, but not which value is black. Save it with zero as black.")
    levels = _upright(image)
    if image.format == "TIFF" and image.mode in ("L", "I"):
        levels = levels.view(f"{'i' if signed else 'u'}{levels.itemsize}")
    return np.iinfo(levels.dtype).max - levels if inverted else levels


def _has_deep_channels(image: ImageFile, tags: Any) -> bool:
    """Whether the file has more than the 8 bits a channel that Pillow keeps of a colour image."""
    if image.format == "PPM":
        return image.mode == "RGB" and _decoder_arguments(image.tile[0])[1:] > (255,)
    if image.format == "PNG":
        return any(";16" in _decoder_arguments(tile)[0] for tile in image.tile)
    return max(tags.get(_BITS_PER_SAMPLE) or (1,)) > 8


def _deep_colour(path: Path, image: ImageFile, tags: Any) -> np.ndarray:
    """Read 16-bit colour in two passes. Pillow keeps each value's high byte, or its low one in the other byte order."""
    raw_mode = _decoder_arguments(image.tile[0])[0]
    if not re.fullmatch("RGB[AX]?;16[BLN]", raw_mode) or tags.get(_PLANES) == _SEPARATE:
        raise InputError(
            f"Cannot read all the bits of {path}. More than 8 bits a channel are read from grey images without "
            "transparency, and from RGB or RGBA ones in PNG or interleaved TIFF. Save it as one of those."
        )
    swapped, again = raw_mode[:-1] + _OTHER_BYTE[raw_mode[-1]], _open(path)
    again.tile = [
        t._replace(args=swapped if again.format == "PNG" else (swapped, *_decoder_arguments(t)[1:])) for t in again.tile
    ]
    return _upright(image).astype(np.uint16) << 8 | _upright(again)
