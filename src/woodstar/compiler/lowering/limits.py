"""What one call of a kernel can do. Passes ask before they fuse, so that what they make can always be lowered."""

from collections.abc import Iterable

from woodstar.compiler.ir.dots import DotCall
from woodstar.compiler.ir.scalar import Formula
from woodstar.compiler.ir.sizes import Shape, product
from woodstar.compiler.ir.types import shape_of
from woodstar.runtime.plan import MAX_CALL_OPERANDS, MAX_DOT_MATRICES, MAX_DOT_OUTPUTS, MAX_PROGRAM_VALUES


class LoweringError(Exception):
    """Valid IR that no kernel runs. It is a frontend's mistake, never a user's."""


def as_matrix(shape: Shape, column_axes: int = 1) -> Shape:
    """[rows, columns], where the last so many axes make the columns."""
    split = max(len(shape) - column_axes, 0)
    return product(shape[:split]), product(shape[split:])


def _broadcasts_as_matrix(arguments: Iterable[Shape], result: Shape, column_axes: int) -> bool:
    """A kernel repeats an argument over all the rows or all the columns, but not over some of their axes."""
    whole = as_matrix(result, column_axes)
    return all(
        size in (1, full)
        for shape in arguments
        for size, full in zip(as_matrix(shape, column_axes), whole, strict=True)
    )


def map_column_axes(formula: Formula, result: Shape) -> int | None:
    """How many axes to take as columns so that the map kernel can broadcast the arguments, if any number does."""
    shapes = [shape_of(argument) for argument in formula.arguments]
    return next((n for n in range(1, max(len(result), 1) + 1) if _broadcasts_as_matrix(shapes, result, n)), None)


def _program_fits(formula: Formula) -> bool:
    return len(formula.leaves) + len(formula.steps) <= MAX_PROGRAM_VALUES


def _operands(formula: Formula) -> int:
    """Its program, its leaves and its result."""
    return len(formula.leaves) + 2


def apply_fits(formula: Formula, result: Shape) -> bool:
    return _program_fits(formula) and _operands(formula) <= MAX_CALL_OPERANDS


def map_fits(formula: Formula, result: Shape) -> bool:
    return apply_fits(formula, result) and map_column_axes(formula, result) is not None


def dot_fits(call: DotCall) -> bool:
    # x, the gain and the choices always have their places.
    if len(call.outputs) > MAX_DOT_OUTPUTS or 3 + sum(map(_operands, call.outputs)) > MAX_CALL_OPERANDS:
        return False
    # The rows are grouped once, for all the stacks of matrices.
    if len({shape_of(matrix)[:-2] for output in call.outputs for matrix in output.matrices}) > 1:
        return False
    return all(
        len(output.matrices) <= MAX_DOT_MATRICES
        and _program_fits(output)
        and set(output.elements) == {"f32"}
        and _broadcasts_as_matrix(map(shape_of, output.arguments), call.input.product_shape(output.matrices[0]), 1)
        for output in call.outputs
    )
