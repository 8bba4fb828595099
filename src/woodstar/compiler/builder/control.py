"""Branches and loops, traced from Python functions."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from xdsl.ir import Region

from woodstar.compiler.builder.graph import BOOL, Scope, verified
from woodstar.compiler.builder.products import Products
from woodstar.compiler.builder.tensor import SizeLike, Tensor, TensorLike
from woodstar.compiler.ir.control import If, Loop
from woodstar.compiler.ir.op import Yield
from woodstar.compiler.ir.sizes import Shape, Size, greatest, is_negative, least, symbol, symbols_in
from woodstar.compiler.ir.types import ELEMENTS, TensorType
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import MAX_NESTING, MAX_TRIPS

Branch: TypeAlias = Callable[[], Sequence[TensorLike]]
Body: TypeAlias = Callable[[Tensor, list[Tensor]], tuple[TensorLike, Sequence[TensorLike], Sequence[TensorLike]]]

MAX_NESTED_LOOPS = 8  # a body is traced two or more times for each time that the one around it is
# A loop that would go on for this long fails its run.
_ENDLESS = f"A loop needs {MAX_TRIPS:,} iterations or more."


class _Trace(NamedTuple):
    """One run through a loop's body. `binds` are the iteration's number and the carried sizes that change."""

    scope: Scope
    binds: list[str]
    own_symbols: frozenset[str]
    given: list[Tensor]
    proceed: Tensor
    carried: list[Tensor]
    stacked: list[Tensor]


def _check_alike(first: Sequence[Tensor], second: Sequence[Tensor], what: str) -> None:
    if [(x.dtype, x.ndim) for x in first] != [(x.dtype, x.ndim) for x in second]:
        raise WoodstarError(f"{what} must agree in types and numbers of axes, but are {first} and {second}.")


def _type(x: Tensor, shape: Shape) -> TensorType:
    return TensorType.of(shape, ELEMENTS[x.dtype])


class Control(Products):
    def cond(self, condition: TensorLike, then: Branch, otherwise: Branch) -> list[Tensor]:
        """The tensors that `then()` gives if the condition is true, and else those of `otherwise()`."""
        condition = self._condition(condition)
        if condition.value is not None:
            return [self._tensor(x) for x in (then if condition.value else otherwise)()]
        scopes, sides = (Scope(), Scope()), []
        for scope, branch in zip(scopes, (then, otherwise), strict=True):
            with self._inside(scope):
                sides.append([self._tensor(x) for x in branch()])
        _check_alike(sides[0], sides[1], "The results of two branches")
        differing = list(dict.fromkeys((a, b) for a, b in zip(*sides, strict=True) if a is not b))
        pairs = dict.fromkeys(pair for a, b in differing for pair in zip(a.shape, b.shape, strict=True))
        names = {(a, b): self._new_symbol() for a, b in pairs if a != b}
        types = [
            _type(a, tuple(symbol(names[p]) if p in names else p[0] for p in zip(a.shape, b.shape, strict=True)))
            for a, b in differing
        ]
        regions = [self._region(scope, [pair[side] for pair in differing]) for side, scope in enumerate(scopes)]
        op = If(self._value(condition), regions=regions, types=types, binds=tuple(names.values()))
        results = dict(zip(differing, self._add(op), strict=True))
        return [results.get(pair, pair[0]) for pair in zip(sides[0], sides[1], strict=True)]

    def loop(
        self,
        body: Body,
        initial: Sequence[TensorLike],
        *,
        trips: SizeLike | None = None,
        proceed: TensorLike = True,
        _joined: Collection[int] = (),
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Repeats `proceed, carried, stacked = body(index, carried)` while `proceed` holds, at most `trips` times.

        Returns the last carried tensors, and for each stacked one a tensor with a row for each iteration. Carried
        tensors may change their sizes. `body` is called a few times, to find out what changes. The stacked
        tensors at the places `_joined` are concatenated instead, so their first sizes may differ.
        """
        start, proceed = [self._tensor(x) for x in initial], self._condition(proceed)
        limit = MAX_TRIPS if trips is None else greatest(self.size(trips), 0)
        changing, trace = self._settle(body, start)
        done: Size = symbol(trace.binds[0])
        if proceed is trace.proceed is self.constant(True):
            done = limit
            self._require(is_negative(MAX_TRIPS - 1 - done), _ENDLESS)

        # A tensor whose sizes the body decides is collected flat, beside its shape.
        loose = [not trace.own_symbols.isdisjoint(symbols_in(x.shape)) for x in trace.stacked]
        rows: list[Tensor] = []
        with self._inside(trace.scope):
            for place, x in enumerate(trace.stacked):
                if place not in _joined:
                    rows += (self._view(x, (x.size,)), self.shape(x)[None]) if loose[place] else (x[None],)
                elif trace.own_symbols.isdisjoint(symbols_in(x.shape[1:])):
                    rows.append(x)
                else:
                    raise WoodstarError("The tensors that a loop joins may differ only in their first sizes.")
        totals = [self._new_symbol() for _ in rows]
        types = [_type(x, (symbol(total), *x.shape[1:])) for x, total in zip(rows, totals, strict=True)]
        region = self._region(trace.scope, [trace.proceed, *(trace.carried[i] for i in changing), *rows])
        with verified():
            op = Loop(
                *[self._value(x) for x in (proceed, *(start[i] for i in changing))],
                regions=[region],
                types=[*region.block.arg_types, *types],
                trips=least(limit, MAX_TRIPS),
                binds=(*trace.binds, *totals),
            )
        results = iter(self._add(op))
        if done != limit and least(limit, MAX_TRIPS - 1) != limit:
            self._require(is_negative(MAX_TRIPS - 1 - done), _ENDLESS)
        carried = [next(results) if index in changing else x for index, x in enumerate(start)]
        stacked = []
        for place, x in enumerate(trace.stacked):
            collected = next(results)
            if place not in _joined:
                shape = self._steady_shape(x.shape, next(results), trace.own_symbols) if loose[place] else x.shape
                collected = self._view(collected, (done, *shape))
            stacked.append(collected)
        return carried, stacked

    def _settle(self, body: Body, start: list[Tensor]) -> tuple[list[int], _Trace]:
        """Assumes that nothing changes, and traces again for as long as the body shows that more does."""
        changing: dict[int, set[int]] = {}  # for each carried tensor that changes, the axes whose sizes do
        while True:
            trace = self._trace(body, start, changing)
            _check_alike(start, trace.carried, "A loop's carried tensors")
            found = {
                index: changing.get(index, set()) | {axis for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]}
                for index, (a, b) in enumerate(zip(trace.given, trace.carried, strict=True))
                if a is not b or index in changing
            }
            if found == changing:
                return list(changing), trace
            changing = found
            trace.scope.block.drop_all_references()

    def _trace(self, body: Body, start: list[Tensor], changing: dict[int, set[int]]) -> _Trace:
        scope, first_symbol, given = Scope(is_loop=True), len(self._symbols), list(start)
        index = self._tensor(symbol(self._new_symbol()))
        shapes = {
            i: tuple(symbol(self._new_symbol()) if axis in axes else size for axis, size in enumerate(start[i].shape))
            for i, axes in changing.items()
        }
        binds = self._symbols[first_symbol:]
        with self._inside(scope):
            for i, shape in shapes.items():
                given[i] = self._wrap(scope.block.insert_arg(_type(start[i], shape), len(scope.block.args)), scope)
            proceed, *groups = body(index, list(given))
            carried, stacked = ([self._tensor(x) for x in group] for group in groups)
            condition = self._condition(proceed)
        return _Trace(scope, binds, frozenset(self._symbols[first_symbol:]), given, condition, carried, stacked)

    def _steady_shape(self, shape: Shape, shapes: Tensor, own_symbols: frozenset[str]) -> Shape:
        """The shape that all iterations gave. If there were none, the sizes that they decide are 0."""
        largest = self.max(shapes, 0)
        self.check(self.equal(shapes, largest), "The tensors that a loop stacks differ in shape.")
        pairs = zip(shape, self.sizes(largest), strict=True)
        return tuple(size if own_symbols.isdisjoint(symbols_in([size])) else greatest(read, 0) for size, read in pairs)

    def _condition(self, x: TensorLike) -> Tensor:
        return self._single(self.cast(x, BOOL))

    @contextmanager
    def _inside(self, scope: Scope) -> Iterator[None]:
        if len(self._scopes) > MAX_NESTING:
            raise WoodstarError(f"Branches and loops nest at most {MAX_NESTING} deep, each case within the one before.")
        if sum(each.is_loop for each in (*self._scopes, scope)) > MAX_NESTED_LOOPS:
            raise WoodstarError(f"Loops nest at most {MAX_NESTED_LOOPS} deep.")
        self._scopes.append(scope)
        try:
            yield
        finally:
            self._scopes.pop()

    def _region(self, scope: Scope, results: Sequence[Tensor]) -> Region:
        with self._inside(scope):
            scope.block.add_op(Yield(*[self._value(x) for x in results]))
        return Region(scope.block)
