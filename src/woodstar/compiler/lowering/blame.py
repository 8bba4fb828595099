"""Which inputs each value derives from, so that a failure deep in a graph can name the input at fault."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from xdsl.ir import Block, SSAValue

from woodstar.compiler.ir.checks import Sizes
from woodstar.compiler.ir.core import Entry, Scope, block_ops, yielded
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import SIGNED, symbols_in
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.ir.views import Broadcast

_MOST_NAMES = 8


class Blame:
    """A set of inputs is an int with a bit for each."""

    def __init__(self, entry: Entry) -> None:
        self._names = entry.inputs
        self._values: dict[SSAValue, int] = {}
        self._symbols: dict[str, int] = {}
        for index, argument in enumerate(entry.block.args[: len(entry.inputs)]):
            self._values[argument] = 1 << index
            for name in symbols_in(shape_of(argument)):
                self._symbols.setdefault(name, 1 << index)
        self._trace(entry.block)

    def advice(self, op: Op) -> str:
        return self._sentence(self._of(op.suspects) or self._of_symbols(op.symbols))

    def about(self, values: Iterable[SSAValue]) -> str:
        return self._sentence(self._of(values))

    def _sentence(self, inputs: int) -> str:
        names, count = list[str](), inputs.bit_count()
        while inputs and len(names) < _MOST_NAMES:
            lowest = inputs & -inputs
            names.append(f"{self._names[lowest.bit_length() - 1]!r:.80}")
            inputs -= lowest
        if count > _MOST_NAMES:
            names[-1] = f"{count - _MOST_NAMES + 1} others"
        if len(names) > 1:
            return f"Check the inputs {', '.join(names[:-1])} and {names[-1]}."
        return f"Check the input {names[0]}." if names else ""

    def _of(self, values: Iterable[SSAValue]) -> int:
        return reduce(or_, (self._values.get(value, 0) for value in values), 0)

    def _of_symbols(self, names: Iterable[str]) -> int:
        return reduce(or_, (self._symbols.get(name, 0) for name in names), 0)

    def _trace(self, block: Block) -> None:
        for op in block_ops(block):
            inputs = self._of(op.operands)
            if isinstance(op, Sizes):  # a dimension is seldom at fault, but a number that was read as a size may be
                inputs = self._of_symbols(name for name in op.symbols if name.startswith(SIGNED))
            if isinstance(op, Broadcast) and not inputs:
                inputs = self._of_symbols(op.symbols)
            if isinstance(op, Scope):
                for inner in op.blocks:
                    self._values.update(dict.fromkeys(inner.args, inputs))
                    self._trace(inner)
                inputs |= self._of(x for inner in op.blocks for x in yielded(inner))
            for index, result in enumerate(op.results):
                self._values[result] = self._of(op.sources(index)) or inputs
            if op.binds:
                self._symbols.update(dict.fromkeys(op.binds, inputs or self._of_symbols(op.symbols)))
