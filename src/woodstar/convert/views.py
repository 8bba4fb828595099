"""Tensors that rearrange other tensors' rows as they are read."""

from collections.abc import Callable, Sequence

import numpy as np

from woodstar.formats.blocks import BLOCK_TYPES, Bytes, Floats, dequantize
from woodstar.formats.checkpoint import Tensor

F32 = BLOCK_TYPES["f32"]


def from_array(values: Floats) -> Tensor:
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1]).view(np.uint8)
    return Tensor(values.shape, F32, lambda start, stop: rows[start:stop])


def as_f32(tensor: Tensor) -> Tensor:
    return Tensor(
        tensor.shape, F32, lambda start, stop: dequantize(tensor.type, tensor.read_rows(start, stop)).view(np.uint8)
    )


def stack(matrices: Sequence[Tensor]) -> Tensor:
    """Matrices of one shape, along a new first axis."""
    if len({matrix.type for matrix in matrices}) > 1:
        matrices = [as_f32(matrix) for matrix in matrices]
    first = matrices[0]
    return _in_groups((len(matrices), *first.shape), first, lambda group, a, b: matrices[group].read_rows(a, b))


def outputs_between(tensor: Tensor, start: int, stop: int) -> Tensor:
    """A range of a projection's outputs: a bias's values, a matrix's rows, or the rows of each matrix in a stack."""
    if len(tensor.shape) == 1:
        return _of_vector(tensor, stop - start, lambda values: values[start:stop])
    *groups, height, width = tensor.shape

    def read(group: int, first: int, last: int) -> Bytes:
        return tensor.read_rows(group * height + start + first, group * height + start + last)

    return _in_groups((*groups, stop - start, width), tensor, read)


def interleave_halves(tensor: Tensor, head_width: int) -> Tensor:
    """Reorder a projection's outputs so that each head's values i and i + half become 2i and 2i + 1."""

    def sources(count: int) -> np.ndarray:
        return np.arange(count).reshape(-1, 2, head_width // 2).swapaxes(1, 2).ravel()

    if len(tensor.shape) == 1:
        return _of_vector(tensor, tensor.shape[0], lambda values: values[sources(len(values))])

    def read_rows(start: int, stop: int) -> Bytes:
        first, last = start - start % head_width, stop + -stop % head_width  # whole heads
        rows: Bytes = tensor.read_rows(first, last)[sources(last - first)[start - first : stop - first]]
        return rows

    return Tensor(tensor.shape, tensor.type, read_rows)


def _of_vector(vector: Tensor, length: int, select: Callable[[Floats], Floats]) -> Tensor:
    def read_rows(start: int, stop: int) -> Bytes:
        return from_array(select(dequantize(vector.type, vector.read_rows(0, 1))[0])).read_rows(start, stop)

    return Tensor((length,), F32, read_rows)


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
