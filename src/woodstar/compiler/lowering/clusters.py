"""Orders a block's ops as stages of clusters, such that the clusters of one stage don't depend on each other.

A cluster grows around a costly op, and takes in what follows from it alone. It ends where its result feeds several
costly ops, or meets another costly cluster's. Whether a stage's clusters do run at once is decided in each run.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeAlias

from xdsl.ir import Block, SSAValue

from woodstar.compiler.codegen.regions import Region
from woodstar.compiler.costs import typical_cost
from woodstar.compiler.ir.checks import Check, NameSize, ReadSize, Require
from woodstar.compiler.ir.core import Constant, Map, Reduce, Reshape, Scope, Weight, block_ops, viewed
from woodstar.compiler.ir.numerals import FormatNumbers
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import symbols_in
from woodstar.compiler.ir.strings import JoinStrings, Translate
from woodstar.compiler.ir.tables import ReadStrings
from woodstar.compiler.ir.types import shape_of

# What is scheduled as one.
Unit: TypeAlias = Op | Region
Cluster: TypeAlias = list[Unit]
Stages: TypeAlias = list[list[Cluster]]

_COSTLY = 3_000_000  # picoseconds at typical sizes: about what it takes to hand work to another thread
# Branches and loops are stages of their own, and only one thread at a time may add to a run's text.
_ALONE = Scope | FormatNumbers | JoinStrings | ReadStrings | Translate


def ops_of(unit: Unit) -> list[Op]:
    return unit.ops if isinstance(unit, Region) else [unit]


def schedule(block: Block, regions: Sequence[Region], partitions: bool) -> Stages:
    """A region takes the place of its last op."""
    placed: dict[Op, Region | None] = {op: None for region in regions for op in region.ops}
    placed |= {region.ops[-1]: region for region in regions}
    ops = (op for op in block_ops(block) if not isinstance(op, Weight | Constant | Reshape))
    units: list[Unit] = [unit for op in ops if (unit := placed.get(op, op))]
    stages: Stages = []
    for is_alone, run in groupby(units, lambda unit: not partitions or isinstance(unit, _ALONE)):
        between = list(run)
        stages += [[[unit]] for unit in between] if is_alone else _partition(between)
    return stages


def _symbols(op: Op) -> set[str]:
    """Those that it may rely on, through any views."""
    shapes = []
    for x in op.operands:
        shapes.append(shape_of(x))
        while isinstance(x.owner, Reshape):
            shapes.append(shape_of(x := x.owner.operands[0]))
    return {*op.symbols, *symbols_in([size for shape in shapes for size in shape])}


def _partition(units: list[Unit]) -> Stages:
    """The checks of sizes that need no result come first, since any op may rely on them."""
    made = {x for unit in units for op in ops_of(unit) for x in op.results}
    late = {name for unit in units for op in ops_of(unit) for name in op.binds}
    first: Cluster = []
    rest: Cluster = []
    for unit in units:
        is_early = (
            isinstance(unit, Require | NameSize | ReadSize)
            and made.isdisjoint(map(viewed, unit.operands))
            and late.isdisjoint(_symbols(unit).difference(unit.binds))
        )
        (first if is_early else rest).append(unit)
        late.difference_update(ops_of(unit)[0].binds if is_early else ())
    return [[first]] * bool(first) + _grow(_dependencies(rest, late))


def _guarded(x: SSAValue, depth: int = 4) -> Iterator[SSAValue]:
    """What a check's condition is about."""
    yield (x := viewed(x))
    for operand in x.owner.operands if depth and isinstance(x.owner, Map | Reduce) else ():
        yield from _guarded(operand, depth - 1)


def _dependencies(units: list[Unit], late: set[str]) -> dict[Unit, list[Unit]]:
    """Whoever uses a value or a symbol comes after its maker, and after the earlier checks of it."""
    waits_for: dict[SSAValue | str, list[Unit]] = defaultdict(list)
    needs: dict[Unit, list[Unit]] = {}
    for unit in units:
        symbols = sorted(late.intersection(name for op in ops_of(unit) for name in _symbols(op)))
        used: list[SSAValue | str] = [*(viewed(x) for op in ops_of(unit) for x in op.operands), *symbols]
        needs[unit] = list(dict.fromkeys(other for each in used for other in waits_for[each]))
        last = ops_of(unit)[-1]
        given: list[SSAValue | str] = [*last.results, *last.binds, *(symbols if isinstance(last, Require) else ())]
        for each in given:
            waits_for[each].append(unit)
        for x in {x for operand in last.operands for x in _guarded(operand)} if isinstance(last, Check) else ():
            waits_for[x] += [] if isinstance(x.owner, Weight | Constant) else [unit]
    return needs


@dataclass(eq=False)
class _Growing:
    stage: int
    units: Cluster = field(default_factory=list)
    cost: int = 0


def _grow(needs: dict[Unit, list[Unit]]) -> Stages:
    costs = {unit: typical_cost(ops_of(unit)) for unit in needs}
    costly_users: dict[Unit, int] = defaultdict(int)
    for unit, needed in needs.items():
        for other in needed:
            costly_users[other] += costs[unit] >= _COSTLY
    home: dict[Unit, _Growing] = {}
    for unit, needed in needs.items():
        stage = max((home[other].stage for other in needed), default=-1)
        latest = [other for other in needed if home[other].stage == stage]
        feeding = sorted(dict.fromkeys(home[other] for other in latest), key=lambda cluster: -cluster.cost)
        if costs[unit] >= _COSTLY:
            joins = len(feeding) == 1 and all(costly_users[other] == 1 for other in latest)
        else:
            joins = bool(feeding) and sum(cluster.cost for cluster in feeding[1:]) < _COSTLY
        cluster, *absorbed = feeding if joins else [_Growing(stage + 1)]
        for member in (*(member for other in absorbed for member in other.units), unit):
            home[member] = cluster
            cluster.units.append(member)
            cluster.cost += costs[member]
    stages: Stages = [[] for _ in range(1 + max((cluster.stage for cluster in home.values()), default=-1))]
    for cluster in dict.fromkeys(home.values()):
        stages[cluster.stage].append(cluster.units)
    return stages
