"""Runs a pattern's functions over the builder, and checks that two of them compute the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.ir import SSAValue

from woodstar.compiler.builder import EntryBuilder, Tensor
from woodstar.compiler.builder.public import PublicBuilder
from woodstar.compiler.ir.core import Constant, Entry, Weight, nested_ops, viewed
from woodstar.compiler.ir.interpreter import evaluate_block
from woodstar.compiler.ir.op import Array, Environment
from woodstar.compiler.ir.scalar import Number
from woodstar.compiler.ir.sizes import Size, symbols_in
from woodstar.compiler.ir.types import element_of, shape_of
from woodstar.compiler.passes.editing import Operand
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.compiler.passes.remove_redundant import remove_redundant
from woodstar.compiler.passes.share_subexpressions import share_subexpressions
from woodstar.compiler.patterns import Pattern, name_of
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES


class _Trial(NamedTuple):
    first_size: int  # of the symbols
    sizes_differ: bool
    spread: float  # of the floats
    positive: bool = False  # for roots and logarithms
    integer_bits: int = 0  # with these, integers have either sign and any size; without, they can be ids


_USUAL_SPREAD = 8.0
_TRIALS = (
    _Trial(3, False, 1.0),
    _Trial(2, True, 1.0),
    _Trial(5, False, _USUAL_SPREAD),
    _Trial(1, False, 0.05),
    _Trial(4, True, 0.3),
    _Trial(6, False, 1.0, positive=True),
    _Trial(16, False, 100.0),
    _Trial(16, False, 1.0, integer_bits=30),
)
_MOST_DRAWN = 1 << 22  # elements of one input
_TOLERANCE = 1e-5  # of the largest expected value


class _Builder(EntryBuilder):
    """Its inputs may have the model's own sizes."""

    def _input_size(self, size: Any) -> Size:
        return super()._input_size(size) if size is None or isinstance(size, str) else cast(Size, size)

    def _new_symbol(self, prefix: str = "n") -> str:
        return super()._new_symbol(prefix + "_of_pattern_")


@dataclass(frozen=True)
class Traced:
    """`leaves` has what each of the entry's arguments and weights stands for."""

    entry: Entry
    leaves: dict[SSAValue, SSAValue]

    @property
    def result(self) -> SSAValue:
        return self.entry.returned[0]


def _fault(pattern: Pattern, role: str, problem: str) -> WoodstarError:
    return WoodstarError(f"`{role}` of the pattern {name_of(pattern)} {problem}")


def _calling(pattern: Pattern, role: str, *arguments: Any) -> Any:
    try:
        result = getattr(pattern, role)(*arguments)
        return bool(result) if role == "when" else result
    except Exception as error:
        raise _fault(pattern, role, f"raised {type(error).__name__}: {error}") from error


def _finish(pattern: Pattern, role: str, g: _Builder, tensors: Sequence[Tensor]) -> Entry:
    result = _calling(pattern, role, PublicBuilder(g), *tensors)
    if not isinstance(result, Tensor):
        raise _fault(pattern, role, f"returned {result!r:.80}, which is not a tensor.")
    entry = g.finish({"result": result})
    # The model has been through these too.
    for simplify in remove_redundant, remove_dead_code, share_subexpressions:
        simplify(entry)
    if any(op.binds for op in nested_ops(entry.block)):
        raise _fault(pattern, role, "has a branch, a loop or a size that data decides.")
    return entry


def trace_example(pattern: Pattern) -> Entry:
    g = _Builder("find")
    try:
        # Sizes that may be anything are taken to be equal, or the builder would add checks that a model lacks.
        tensors = [
            g.input(f"x{index}", dtype, ["any" if size is None else int(size) for size in shape])
            for index, (dtype, shape) in enumerate(pattern.inputs)
        ]
    except (TypeError, ValueError, WoodstarError):
        raise WoodstarError(
            f"`inputs` of the pattern {name_of(pattern)} must list dtypes and shapes, as in [('float32', [None, 8])], "
            f"not {pattern.inputs!r:.80}."
        ) from None
    entry = _finish(pattern, "find", g, tensors)
    if viewed(entry.returned[0]) in entry.block.args or not all(x.uses for x in entry.block.args):
        raise _fault(pattern, "find", "must compute something from each of its inputs.")
    return entry


def _tensors(g: _Builder, given: Sequence[Operand]) -> list[Tensor]:
    """Constants and weights stay such, so that conditions can read the former and passes can prepare the latter."""
    made: dict[Operand, Tensor] = {}
    for index, x in enumerate(given):
        if x in made:
            continue
        if not isinstance(x, SSAValue):
            made[x] = g.constant(x.value, DTYPES[x.element]) if isinstance(x, Number) else g.constant(x)
        elif isinstance(source := viewed(x).owner, Constant):
            made[x] = g.constant(source.value.reshape(cast(Any, shape_of(x))))
        else:
            make: Callable[..., Tensor] = g.weight if isinstance(source, Weight) else g.input
            made[x] = make(f"x{index}", DTYPES[element_of(x)], shape_of(x))
    return [made[x] for x in given]


def applies(pattern: Pattern, given: Sequence[Operand]) -> bool:
    return pattern.when is None or _calling(pattern, "when", *_tensors(_Builder("when"), given))


def trace(pattern: Pattern, role: str, given: Sequence[Operand]) -> Traced:
    g = _Builder(role)
    tensors = _tensors(g, given)
    leaves = {g._value(own): cast(SSAValue, x) for own, x in zip(tensors, given, strict=True) if own.value is None}
    return Traced(_finish(pattern, role, g, tensors), leaves)


def check_equal(pattern: Pattern, original: Traced, replacement: Traced) -> None:
    """On random inputs, in float64, so that what differs is the meaning and not the rounding."""
    random, compared, subject = np.random.default_rng(0), 0, f"The pattern {name_of(pattern)}"
    given = list(original.leaves.values())
    names = sorted(symbols_in([size for x in given for size in shape_of(x)]))
    for trial in _TRIALS:
        symbols = {name: trial.first_size + trial.sizes_differ * index for index, name in enumerate(names)}
        try:
            shapes = [Environment(symbols=symbols).shape(shape_of(x)) for x in given]
            # Integers may be ids into any of the other inputs.
            most = min(
                (shape[0] for x, shape in zip(given, shapes, strict=True) if shape and element_of(x) == "f32"),
                default=9,
            )
            arrays = {
                x: _random(random, element_of(x), shape, trial, most) for x, shape in zip(given, shapes, strict=True)
            }
            expected = _evaluate(original, arrays, symbols)
        except (WoodstarError, ValueError):  # these sizes or ids don't suit it
            continue
        try:
            found = _evaluate(replacement, arrays, symbols)
        except (WoodstarError, ValueError) as error:
            raise WoodstarError(f"{subject} is wrong: only `replace` fails, with: {error}") from None
        if trial.spread > _USUAL_SPREAD and expected.dtype.kind == "f" and not np.isfinite(expected).all():
            continue  # a replacement may overflow later than the original
        if difference := _difference(found, expected):
            raise WoodstarError(f"{subject} is wrong: on random inputs, `replace` gives {difference}.")
        compared += expected.dtype.kind != "f" or bool(np.isfinite(expected).any())
    if not compared:
        raise WoodstarError(f"{subject} can't be checked, since `find` fails on all random inputs.")


def _random(random: np.random.Generator, element: str, shape: tuple[int, ...], trial: _Trial, most: int) -> Array:
    if element in ("f32", "f64"):
        is_table = len(shape) > 1 and prod(shape) > _MOST_DRAWN
        # Each row of a table starts one place after the row before, so it takes about a column's memory.
        floats = random.normal(0, trial.spread, shape[0] + prod(shape[1:]) if is_table else shape)
        floats = np.asarray(np.abs(floats) if trial.positive else floats)
        return sliding_window_view(floats, prod(shape[1:]))[: shape[0]].reshape(shape) if is_table else floats
    if element == "string":
        return np.array([b"", b"a", b"b\0", b"a longer word"], object)[random.integers(4, size=(*shape, 1))][..., 0]
    if trial.integer_bits and element != "bool":
        wide = random.choice([-1, 1], shape) * 2 ** random.uniform(0, trial.integer_bits, shape)
        return np.asarray(wide).astype(np.int64).astype(DTYPES[element])
    return np.asarray(random.integers(2 if element == "bool" else max(most, 1), size=shape)).astype(DTYPES[element])


def _evaluate(traced: Traced, arrays: dict[SSAValue, Array], symbols: dict[str, int]) -> Array:
    weights = {x.owner.tensor: arrays[given] for x, given in traced.leaves.items() if isinstance(x.owner, Weight)}
    arguments = [arrays[traced.leaves[x]] for x in traced.entry.block.args]
    environment = Environment(np.float64, dict(symbols), weights.__getitem__)
    return np.asarray(evaluate_block(traced.entry.block, environment, arguments)[0])


def _difference(found: Array, expected: Array) -> str | None:
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)} where `find` gives {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(found, expected, 0, _TOLERANCE * scale, equal_nan=True)
    else:
        wrong = np.asarray(found != expected)
    return f"{found[wrong][0]} where `find` gives {expected[wrong][0]}" if wrong.any() else None
