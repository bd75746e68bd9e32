"""JPEG (ITU-T T.81). Its segments are walked first, to learn what decoding will cost and whether it is whole."""

import io
import re
from dataclasses import dataclass, field

from ..picture import Picture, orientation_in, picture_of, reduction_for
from .limits import Limit, too_intricate

# A single scan is scaled down while it is read. With more, libjpeg first holds every coefficient.
BASELINE = Limit("JPEG", 210)
PROGRESSIVE = Limit("progressive JPEG", 70, 48)
UNUSUAL = Limit("arithmetic or lossless JPEG", 13, 8)

_MAX_SEGMENTS = 5_000
_MAX_TABLE_BYTES = 2**16
# Each scan is a pass over its components. Encoders write about ten, which is 14 passes in colour.
_MAX_PIXEL_PASSES = 16 * PROGRESSIVE.megapixels * 1e6

_SCAN, _END, _EXIF = 0xDA, 0xD9, 0xE1
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1), (0xC2, 0xCA)
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Of the application segments, only JFIF's and Adobe's say how to read the pixels.
_METADATA = {*range(0xE1, 0xF0), 0xFE} - {0xEE}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_END_MARKER = b"\xff\xd9"
_ONE_BITS = b"\xff\x00"


@dataclass
class _Layout:
    tables: bytearray = field(default_factory=lambda: bytearray(b"\xff\xd8"))
    exif: bytes = b""
    coding: int = 0
    size: tuple[int, int] = (0, 0)
    components: bytes = b""
    scans: list[bytes] = field(default_factory=list)
    first_scan: int = 0
    ended: bool = False

    @property
    def streams(self) -> bool:
        return self.coding in _SEQUENTIAL_FRAMES and self.scans[0][0] == len(self.components)


def read(data: bytes) -> Picture:
    layout = _walk(data)
    scans = memoryview(data)[layout.first_scan :]
    if layout.streams:
        BASELINE.check_size(*layout.size)
        # At an end marker libjpeg paints whatever is missing grey, but without one it reports a shortfall. The padding
        # feeds its look-ahead of 8 bytes, and forgives a camera that closes its frame a few blocks early.
        if data.endswith(_END_MARKER):
            return _decode(layout, scans[:-2], _ONE_BITS * (8 + layout.size[0]))
        return _decode(layout, scans, _ONE_BITS * 8)

    limit = PROGRESSIVE if layout.coding in (*_SEQUENTIAL_FRAMES, 0xC2) else UNUSUAL
    if len(layout.components) > 3:  # which take more memory
        limit = Limit(f"this kind of {limit.name}", limit.megapixels / 2, limit.mebibytes // 2)
    limit.check_bytes(data)
    limit.check_size(*layout.size)
    if sum(scan[0] for scan in layout.scans) * layout.size[0] * layout.size[1] > _MAX_PIXEL_PASSES:
        raise too_intricate(f"{len(layout.scans)} scans")
    # A progressive picture's last scan adds only the finest detail, so it does not matter whether that scan is whole.
    if not layout.ended and not (layout.coding in _PROGRESSIVE_FRAMES and _has_every_scan(layout)):
        raise ValueError("it ends before its last scan does")
    with limit.room_for(*layout.size):
        return _decode(layout, scans, _END_MARKER)


def _walk(data: bytes) -> _Layout:
    layout, position = _Layout(), 2
    for _ in range(_MAX_SEGMENTS):
        if not (found := _MARKER.search(data, position)) or (marker := found[0][1]) == _END:
            if not layout.scans:
                raise ValueError("it ends before its pixels start")
            layout.ended = bool(found)
            return layout
        start = found.start()
        position = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        content = data[start + 4 : position]
        if marker == _SCAN:
            layout.first_scan = layout.first_scan or start
            layout.scans.append(content)
            if layout.streams:
                return layout
        elif marker == _EXIF and content.startswith(b"Exif\0"):
            layout.exif = layout.exif or content
        elif marker not in _METADATA and not layout.scans and not (marker == 0xE0 and content[:4] != b"JFIF"):
            if marker in _FRAMES:
                layout.coding, layout.components = marker, content[6::3]
                layout.size = int.from_bytes(content[3:5]), int.from_bytes(content[1:3])
            if len(layout.tables) > _MAX_TABLE_BYTES:
                break
            layout.tables += data[start:position]
    raise too_intricate("thousands of segments or tables")


def _has_every_scan(layout: _Layout) -> bool:
    """Whether a progressive file has a scan for the last bit of each coefficient of each component."""
    sent = set()
    for scan in layout.scans:
        first, last, bits = scan[-3:]
        if not bits & 0x0F:
            sent |= {(component, index) for component in scan[1:-3:2][:4] for index in range(first, last + 1)}
    return len(sent) >= 64 * len(layout.components)


def _decode(layout: _Layout, scans: memoryview, ending: bytes) -> Picture:
    from PIL.JpegImagePlugin import JpegImageFile

    data = b"".join([layout.tables, scans, ending])
    image = JpegImageFile(io.BytesIO(data))
    image.decodermaxblock = len(data)  # fed in pieces, libjpeg starts a long run of padding again with each
    width, height = layout.size
    if (reduction := reduction_for(width, height)) > 1 and layout.coding in (*_SEQUENTIAL_FRAMES, *_PROGRESSIVE_FRAMES):
        image.draft(None, (max(width // reduction, 1), max(height // reduction, 1)))
    return picture_of(image, orientation_in(layout.exif), layout.size)
