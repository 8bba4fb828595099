"""The checksum of TensorFlow's records and variables."""

from collections.abc import Iterable

import google_crc32c


def masked_crc(pieces: Iterable[bytes]) -> int:
    """CRC-32C, rotated and shifted so that data may hold its own checksums."""
    crc = 0
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
