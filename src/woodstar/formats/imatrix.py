"""Reads llama.cpp's importance matrices: for each weight, the mean square of each of its inputs.

The GGUF form has the tensors NAME.in_sum2 and NAME.counts, with a row for each expert. The older form is a count of
entries, and then for each the name's length, the name, a count of calls, a count of values, and the values; all
numbers there are 32 bits.
"""

import struct
from pathlib import Path

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Floats, dequantize
from woodstar.formats.checkpoint import require_known_types
from woodstar.formats.gguf import MAX_TENSORS, read_gguf
from woodstar.formats.source_file import SourceFile, foreign, require_at_most

MAX_BYTES = 2_000_000_000
_SUMS = ".in_sum2"


def read_imatrix(path: Path) -> dict[str, Floats]:
    """Flat arrays, an expert after another. Only the proportions within one expert have a meaning."""
    file = SourceFile(path)
    require_at_most(path, file.size, MAX_BYTES, "bytes")
    is_gguf = file.start(4) == b"GGUF"
    found = _read_tensors(path) if is_gguf else _read_entries(file)
    if not found:
        raise foreign(file, "llama.cpp importance matrix")
    for name, values in found.items():
        if not np.all((values >= 0) & (values < np.inf)):
            raise WoodstarError(f"{path} has a negative or infinite importance for {name!r:.80}. Make it again.")
    return found


def _read_tensors(path: Path) -> dict[str, Floats]:
    tensors = {name: tensor for name, tensor in read_gguf(path).tensors.items() if name.endswith(_SUMS)}
    require_known_types(path, tensors)
    return {name.removesuffix(_SUMS): dequantize(x.type, x.read_rows(0, x.rows)).ravel() for name, x in tensors.items()}


def _read_entries(file: SourceFile) -> dict[str, Floats]:
    entries = int.from_bytes(file.start(4), "little")
    if entries > MAX_TENSORS:  # as in most files of other kinds
        return {}
    data, found, at = file.read(0, file.size), {}, 4
    try:
        for _ in range(entries):
            (length,) = struct.unpack_from("<I", data.data, at)
            name, _, count = struct.unpack_from(f"<{length}sII", data.data, at + 4)
            found[name.decode()] = np.frombuffer(data.data, np.float32, count, at + length + 12)
            at += length + 12 + 4 * count
            if not count:
                return {}
    except (struct.error, ValueError):
        return {}
    return found
