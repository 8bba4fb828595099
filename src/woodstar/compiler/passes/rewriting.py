"""Applies small rules to each op in order, and to the ops that they make. A rule may also find a symbol's value."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from woodstar.compiler.ir.core import Entry, Scope, block_ops
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.settings import from_attribute, to_attribute
from woodstar.compiler.ir.sizes import Polynomial, Size, substitute, symbols_in
from woodstar.compiler.ir.types import TensorType, shape_of
from woodstar.compiler.passes.editing import Editor

# A rule gives what replaces its op's only result, or a list for any other number of results, or None.
Rule: TypeAlias = Callable[[Any, "Rewriting"], SSAValue | list[SSAValue] | None]
R = TypeVar("R", bound=Rule)


class Miss(Exception):
    """Raised by a rule for an op that it nearly fits. The message is a clause that says what stands in the way."""


class Rules:
    def __init__(self, *others: "Rules") -> None:
        self.by_kind: dict[type[Op], list[Rule]] = defaultdict(list)
        for other in others:
            for kind, rules in other.by_kind.items():
                self.by_kind[kind] += rules

    def on(self, *kinds: type[Op]) -> Callable[[R], R]:
        def register(rule: R) -> R:
            for kind in kinds:
                self.by_kind[kind].append(rule)
            return rule

        return register


class Substitution:
    """Symbols whose values are known, as sizes over earlier symbols."""

    def __init__(self) -> None:
        self._values: dict[str, Size] = {}
        self._done: dict[Size, Size] = {}
        self._done_with: dict[str, list[Size]] = defaultdict(list)  # by each symbol in them

    def add(self, values: Mapping[str, Size]) -> None:
        self._values.update(values)
        for size in (size for name in values for size in self._done_with.pop(name, ())):
            self._done.pop(size, None)

    def __call__(self, size: Size) -> Size:
        if not isinstance(size, Polynomial) or self._values.keys().isdisjoint(size.symbols):
            return size
        if size not in self._done:
            self._done[size] = substitute(size, self._values)
            for name in size.symbols:
                self._done_with[name].append(size)
        return self._done[size]

    def retype(self, values: Iterable[SSAValue]) -> None:
        for value in list(values):
            if isinstance(type := value.type, TensorType) and (shape := tuple(map(self, type.shape))) != type.shape:
                Rewriter.replace_value_with_new_type(value, TensorType.of(shape, type.element))

    def apply(self, op: Op) -> None:
        """To its settings and results, and to the arguments of its blocks."""
        if self._values.keys().isdisjoint(op.symbols):
            return
        self.retype(op.results)
        for block in op.blocks if isinstance(op, Scope) else ():
            self.retype(block.args)
        for name, attribute in op.properties.items():
            value = from_attribute(attribute)
            if isinstance(value, Polynomial | tuple):
                op.properties[name] = to_attribute(tuple(map(self, value)) if isinstance(value, tuple) else self(value))


def restate(op: Op, sizes: Mapping[str, Size]) -> None:
    """Gives the users of an op views of its results, in which these sizes stand for symbols that it binds."""
    for result in op.results:
        if not symbols_in(shape_of(result)).isdisjoint(sizes):
            uses, shape = list(result.uses), tuple(substitute(size, sizes) for size in shape_of(result))
            assert op.next_op is not None
            view = Editor(op.next_op).reshape(result, shape)
            for use in uses:
                use.operation.operands[use.index] = view


class Rewriting(Editor):
    """What rules are given. The ops that they add go before theirs, and meet the rules at once."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._sizes = rules, Substitution()
        self._visited: set[Operation] = set()
        self._misses: list[str] = []
        self.notes: dict[Hashable, Any] = {}  # for rules to leave for one another

    def run(self, entry: Entry) -> list[str]:
        """Returns the near misses."""
        self._walk(entry.block)
        return self._misses

    def add(self, op: Op) -> SSAValue:
        return self._visit(self.insert(op))[0]

    def learn(self, name: str, size: Size) -> None:
        """The symbol has this value in all later ops. It must not be a number, which might not fit their types."""
        self._sizes.add({name: size})

    def known(self, size: Size) -> Size:
        return self._sizes(size)

    def precedes(self, op: Operation) -> bool:
        """Whether it has run by the time of the rule's own op."""
        return op in self._visited and op.parent is self.before.parent

    def _walk(self, block: Block) -> None:
        for op in block_ops(block):
            self._sizes.apply(op)
            for inner in op.blocks if isinstance(op, Scope) else ():
                self._walk(inner)
            self.before = op
            self._visit(op)

    def _visit(self, op: Op) -> list[SSAValue]:
        outer, self.before = self.before, op
        found = None
        for rule in self._rules.by_kind.get(type(op), ()):
            try:
                if (found := rule(op, self)) is not None:
                    break
            except Miss as miss:
                self._misses.append(f"A {op.name.removeprefix('ws.')} stays, since {miss}.")
        self.before = outer
        if found is None:
            self._visited.add(op)
            return list(op.results)
        values = found if isinstance(found, list) else [found]
        Rewriter.replace_op(op, [], values)
        return values
