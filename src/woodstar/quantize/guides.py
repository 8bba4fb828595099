"""Rounds whole tensors, each matrix of them by its own guide."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from woodstar.convert.gguf_layouts import fused_parts
from woodstar.convert.recipes import is_matrix
from woodstar.convert.rounding import naming_overflow, row_pieces
from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BlockType, Bytes, Floats
from woodstar.formats.checkpoint import Checkpoint, Tensor, layer_of
from woodstar.formats.encoding import Rounded
from woodstar.formats.imatrix import read_imatrix
from woodstar.progress import note
from woodstar.quantize.compensation import Guide
from woodstar.quantize.workers import Each

Importance = Mapping[str, Floats]  # by tensor: [matrices, columns]


class Guided(NamedTuple):
    """Tensors with the same input. `guide` takes the number of a matrix in a stack, or 0."""

    names: list[str]
    guide: Callable[[int], Guide]


def count_matrices(tensor: Tensor) -> int:
    return tensor.shape[0] if len(tensor.shape) == 3 else 1


def read_importance(path: Path, checkpoint: Checkpoint) -> Importance:
    found = {}
    stated = read_imatrix(path)
    # The parts of a fused tensor have its input.
    parts = {part: values for whole, values in stated.items() for part in fused_parts(whole)}
    for name, values in (parts | stated).items():
        if (tensor := checkpoint.tensors.get(name)) and is_matrix(name, tensor):
            matrices, columns = count_matrices(tensor), tensor.shape[-1]
            if values.size != matrices * columns:
                raise WoodstarError(
                    f"{path} has {values.size:,} values for {name}, which takes {matrices * columns:,}. "
                    "It was made for another model."
                )
            found[name] = values.reshape(matrices, columns)
    if not found:
        raise WoodstarError(f"{path} has nothing for the tensors of {checkpoint.path}. It was made for another model.")
    in_layers = (name for name, x in checkpoint.tensors.items() if is_matrix(name, x) and layer_of(name) is not None)
    if lacking := [name for name in in_layers if name not in found]:
        others = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
        note(f"{path} has nothing for {lacking[0]}{others}, which will get plain rounding.")
    return found


def without_calibration(name: str, importance: Importance) -> Guided:
    return Guided([name], lambda matrix: Guide.weighing(importance[name][matrix]) if name in importance else Guide())


def round_piece(checkpoint: Checkpoint, name: str, rows: Bytes, target: BlockType, guide: Guide) -> Rounded:
    source = checkpoint.tensors[name].type
    if source == target:
        return Rounded(rows, 0, 0)
    with naming_overflow(checkpoint.path, name, source, rows, target):
        return guide.round(target, source, rows)


def each_piece(
    checkpoint: Checkpoint, guided: Guided, work: Callable[[str, int, Bytes, Guide], None], each: Each
) -> Iterable[int]:
    """Gives `work` a tensor's name, the number of a row, rows from there on, and their guide. Yields the bytes done.

    The threads share out a stack's matrices, or else a matrix's rows.
    """

    def do(name: str, piece: tuple[int, int], guide: Guide) -> int:
        rows = checkpoint.tensors[name].read_rows(*piece)
        work(name, piece[0], rows, guide)
        return rows.nbytes

    def pieces(matrix: int) -> list[tuple[str, tuple[int, int]]]:
        return [(name, piece) for name in guided.names for piece in row_pieces(checkpoint.tensors[name], matrix)]

    def do_matrix(matrix: int) -> int:
        guide = guided.guide(matrix)
        return sum(do(*piece, guide) for piece in pieces(matrix))

    if (matrices := count_matrices(checkpoint.tensors[guided.names[0]])) > 1:
        return each(do_matrix, range(matrices))
    guide = guided.guide(0)
    return each(lambda piece: do(*piece, guide), pieces(0))
