"""Tensors that rearrange other tensors' values as they are read."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from woodstar.formats.blocks import BLOCK_TYPES, Bytes, Floats, dequantize
from woodstar.formats.checkpoint import Tensor

F32 = BLOCK_TYPES["f32"]
Places: TypeAlias = slice | NDArray[np.intp]

_NEAR_ROWS = 256  # rows this near are read together with those between them


def from_array(values: Floats) -> Tensor:
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1]).view(np.uint8)
    return Tensor(values.shape, F32, lambda start, stop: rows[start:stop])


def computed(tensor: Tensor, function: Callable[[Floats], Floats]) -> Tensor:
    """A function of each value, as f32."""

    def read_rows(start: int, stop: int) -> Bytes:
        with np.errstate(over="ignore"):  # a damaged value shows in the logits
            return function(dequantize(tensor.type, tensor.read_rows(start, stop))).view(np.uint8)

    return Tensor(tensor.shape, F32, read_rows)


def as_f32(tensor: Tensor) -> Tensor:
    return computed(tensor, lambda values: values)


def reshaped(tensor: Tensor, *shape: int) -> Tensor:
    """The same rows, along other axes."""
    return Tensor(shape, tensor.type, tensor.read_rows)


def stack(matrices: Sequence[Tensor]) -> Tensor:
    """Matrices of one shape, along a new first axis."""
    if len({matrix.type for matrix in matrices}) > 1:
        matrices = [as_f32(matrix) for matrix in matrices]
    first = matrices[0]
    return _in_groups((len(matrices), *first.shape), first, lambda group, a, b: matrices[group].read_rows(a, b))


def outputs_between(tensor: Tensor, start: int, stop: int) -> Tensor:
    """A range of a projection's outputs: a bias's values, a matrix's rows, or the rows of each matrix in a stack."""
    if len(tensor.shape) == 1:
        return pick_columns(tensor, np.s_[start:stop])
    *groups, height, width = tensor.shape

    def read(group: int, first: int, last: int) -> Bytes:
        return tensor.read_rows(group * height + start + first, group * height + start + last)

    return _in_groups((*groups, stop - start, width), tensor, read)


def pick_outputs(tensor: Tensor, places: Places) -> Tensor:
    """Any of a projection's outputs, in any order."""
    if len(tensor.shape) == 1:
        return pick_columns(tensor, places)
    *groups, height, width = tensor.shape
    sources = np.arange(height)[places]

    def read(group: int, first: int, last: int) -> Bytes:
        wanted = group * height + sources[first:last]
        runs = np.split(wanted, np.flatnonzero(np.abs(np.diff(wanted)) > _NEAR_ROWS) + 1)
        return np.concatenate([tensor.read_rows(int(run.min()), int(run.max()) + 1)[run - run.min()] for run in runs])

    return _in_groups((*groups, len(sources), width), tensor, read)


def _as_words(tensor: Tensor, start: int, stop: int) -> NDArray[np.unsignedinteger]:
    """Rows of a type that has no blocks, with an element for each value."""
    return tensor.read_rows(start, stop).view(f"u{tensor.type.block_bytes}")


def pick_columns(tensor: Tensor, places: Places) -> Tensor:
    source = tensor if tensor.type.block_values == 1 else as_f32(tensor)
    shape = *tensor.shape[:-1], len(np.arange(tensor.shape[-1])[places])
    return Tensor(
        shape, source.type, lambda a, b: np.ascontiguousarray(_as_words(source, a, b)[:, places]).view(np.uint8)
    )


def interleave_halves(tensor: Tensor, head_width: int, first: int = 0) -> Tensor:
    """Reorder a projection's outputs: from `first` on, each head's values i and i + half become 2i and 2i + 1."""
    order = np.arange(tensor.shape[0]).reshape(-1, head_width)
    order[:, first:] = order[:, first:].reshape(len(order), 2, -1).swapaxes(1, 2).reshape(len(order), -1)
    return pick_outputs(tensor, order.ravel())


def transposed(stack: Tensor) -> Tensor:
    """Each matrix of a stack whose type has no blocks. A matrix is held from when it is first read until its end is."""
    count, height, width = stack.shape
    held: dict[int, NDArray[np.unsignedinteger]] = {}

    def read(group: int, first: int, last: int) -> Bytes:
        matrix = held.get(group)
        if matrix is None:
            matrix = _as_words(stack, group * height, (group + 1) * height)
        held.clear()
        if last < width:
            held[group] = matrix
        return np.ascontiguousarray(matrix[:, first:last].T).view(np.uint8)

    shape = count, width, height
    return _in_groups(shape, Tensor(shape, stack.type, stack.read_rows), read)


def from_mxfp4(codes: Tensor, scales: Tensor) -> Tensor:
    """A folder's bytes, [..., blocks, 16] with neighbouring codes in a byte and [..., blocks], as GGML's blocks.

    Those have the scale first, and then the codes i and i + 16 in a byte. Codes and scales mean the same in both.
    """
    blocks = scales.shape[-1]

    def read_rows(start: int, stop: int) -> Bytes:
        pairs = codes.read_rows(start * blocks, stop * blocks)
        low, high = pairs[:, :8], pairs[:, 8:]
        result = np.empty((len(pairs), 17), np.uint8)
        result[:, 0] = scales.read_rows(start, stop).ravel()
        result[:, 1::2], result[:, 2::2] = low & 0x0F | high << 4, low >> 4 | high & 0xF0
        return result.reshape(stop - start, blocks * 17)

    return Tensor((*scales.shape[:-1], blocks * 32), BLOCK_TYPES["mxfp4"], read_rows)


def _in_groups(shape: tuple[int, ...], like: Tensor, read: Callable[[int, int, int], Bytes]) -> Tensor:
    """`read` gets the number of a matrix in the result, and a range of that matrix's rows."""
    height = shape[-2]

    def read_rows(start: int, stop: int) -> Bytes:
        rows = np.empty((stop - start, like.row_bytes), np.uint8)
        row = start
        while row < stop:
            group, first = divmod(row, height)
            count = min(height - first, stop - row)
            rows[row - start : row - start + count] = read(group, first, first + count)
            row += count
        return rows

    return Tensor(shape, like.type, read_rows)
