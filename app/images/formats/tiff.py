"""The first page of a TIFF. Pillow sees only the tags that lay out its pixels."""

import struct

import numpy as np

from ..picture import Picture, picture_of
from .limits import Limit, MeteredStream, too_intricate

LIMIT = Limit("TIFF", 51)
DEEP_LIMIT = Limit("16-bit colour TIFF", 25)

_BITS, _PHOTOMETRIC, _DESCRIPTION, _ORIENTATION, _TILE_WIDTH, _TILE_LENGTH = 258, 262, 270, 274, 322, 323
_FIRST_METADATA_TAG = 700
_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_SHORT, _LONG = 3, 4
_MAX_VALUES = 3 * 2**16  # a 16-bit colour map, or a strip for each row of each plane


def read(data: bytes) -> Picture:
    from PIL.TiffImagePlugin import TiffImageFile

    data, orientation, inverted = _simplify(data)
    image = TiffImageFile(MeteredStream(data))
    tags = image.tag_v2
    limit = DEEP_LIMIT if sum(tags.get(_BITS, ())) > 32 else LIMIT
    limit.check_size(tags.get(_TILE_WIDTH, 1), tags.get(_TILE_LENGTH, 1))
    boxes = [tile.extents for tile in image.tile if tile.extents]
    if sum((right - left) * (bottom - top) for left, top, right, bottom in boxes) > 4 * image.width * image.height:
        raise ValueError("its strips overlap")
    with limit.room_for(*image.size):
        picture = picture_of(image, orientation)
    return picture._replace(pixels=~picture.pixels) if inverted else picture


def _simplify(data: bytes) -> tuple[bytes, int, bool]:
    """The file with a bare first directory, its orientation, and whether white is zero in it.

    Left to itself, Pillow would believe XMP and ignore WhiteIsZero above 8 bits. It would also turn a large picture
    before reducing it. That gives other pixels, so a repeat would no longer match the stored digest.
    """
    order = "<" if data.startswith(b"II") else ">"
    big = b"+" in data[2:4]
    offset, counter = (order + "Q",) * 2 if big else (order + "I", order + "H")
    word = struct.calcsize(offset)
    (start,) = struct.unpack_from(offset, data, word)
    (count,) = struct.unpack_from(counter, data, start)
    layout = [("tag", order + "H"), ("type", order + "H"), ("count", offset), ("value", f"V{word}")]
    entries = np.frombuffer(data, layout, min(count, 2**16), start + struct.calcsize(counter))

    def value_of(tag: int) -> int | None:
        for entry in entries[entries["tag"] == tag][:1]:
            return int(struct.unpack_from(order + ("I" if entry["type"] == _LONG else "H"), bytes(entry["value"]))[0])
        return None

    kept = entries[(entries["tag"] < _FIRST_METADATA_TAG) & ~np.isin(entries["tag"], (_DESCRIPTION, _ORIENTATION))]
    if kept["count"].max(initial=0) > _MAX_VALUES:
        raise too_intricate(f"a tag with over {_MAX_VALUES:,} values")
    if inverted := value_of(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        black = struct.pack(order + "H", _BLACK_IS_ZERO).ljust(word, b"\0")
        kept[kept["tag"] == _PHOTOMETRIC] = (_PHOTOMETRIC, _SHORT, 1, black)
    directory = struct.pack(counter, len(kept)) + kept.tobytes() + bytes(word)
    view = memoryview(data)
    return b"".join([view[:start], directory, view[start + len(directory) :]]), value_of(_ORIENTATION) or 1, inverted
