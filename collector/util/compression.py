"""Compresses what stays in memory."""

import zlib


def compress_small(data: bytes) -> bytes:
    """For a few KiB, where clearing zlib's default tables would take longer than the rest of the work."""
    compressor = zlib.compressobj(1, wbits=12, memLevel=4)
    return compressor.compress(data) + compressor.flush()
