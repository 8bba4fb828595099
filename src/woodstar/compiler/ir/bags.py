"""Embedding lookups with their pooling, for any number of tables, as one op. Passes make it; no frontend does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.core import check_indices
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import Size
from woodstar.compiler.ir.types import TensorType, element_of, float_shape, index_shape, ranked_shape, require, shape_of
from woodstar.errors import WoodstarError

# How items make rows: the table's own rows are the result; item i is row i; `groups` has each item's row, perhaps as
# the first column of a matrix; or it has where each row's items start, which are cut as Python cuts a list.
COPIED, EACH, BY_ROW, BY_OFFSET = range(4)
POOLINGS = ("sum", "mean", "sqrtn")
# A row of an i8 table starts with two f32, a scale and an offset. Its values are each code times one, plus the other.
INT8_HEAD = 8


class Form(NamedTuple):
    """All of a bag that is no tensor. The kernel reads these numbers in this order."""

    grouping: int
    pooling: int = 0  # a mean divides by the sum of the weights, sqrtn by the root of their squares; by zero gives 0
    default: int = -1  # the id for a row without items, or -1 for zeros
    column: int = 0  # which of a matrix's columns are the ids
    wraps: int = 0  # a negative id counts from the end
    skips_negative_ids: int = 0
    skips_negative_rows: int = 0
    interleaved: int = 0  # of n tables, id i is row i // n of table i % n; otherwise they follow one another
    tables: int = 1
    weighted: int = 0
    masked: int = 0


@dataclass(frozen=True)
class Bag:
    """One lookup. There is an item for each of `mask`, or else for each id; those that count must have the rest too."""

    form: Form
    tables: tuple[SSAValue, ...]
    ids: SSAValue | None = None
    groups: SSAValue | None = None
    weights: SSAValue | None = None
    mask: SSAValue | None = None

    @property
    def operands(self) -> list[SSAValue]:
        return [*self.tables, *(x for x in (self.ids, self.groups, self.weights, self.mask) if x is not None)]

    @property
    def full_form(self) -> Form:
        return self.form._replace(
            tables=len(self.tables), weighted=int(self.weights is not None), masked=int(self.mask is not None)
        )

    @property
    def width(self) -> Size:
        return shape_of(self.tables[0])[1] - INT8_HEAD * (element_of(self.tables[0]) == "i8")

    def verify(self, count: Size) -> None:
        kinds = {(element_of(table), ranked_shape(table, 2)[1]) for table in self.tables}
        require(len(kinds) == 1 and kinds.pop()[0] in ("f32", "i8"), "a bag's tables have one element and width")
        require(0 <= self.form.grouping <= BY_OFFSET and 0 <= self.form.pooling < len(POOLINGS), "its form is known")
        if self.ids is None:
            require(len(self.operands) == 1 and shape_of(self.tables[0])[0] == count, "it copies a whole table")
            return
        items = index_shape(self.ids, 1, 2)[0] if self.mask is None else ranked_shape(self.mask, 1)[0]
        require(self.form.grouping != EACH or items == count, "there is an item for each row")
        require(self.groups is None or index_shape(self.groups, 1, 2), "its groups are integers")
        require(self.weights is None or float_shape(self.weights, 1), "its weights are a vector")
        require(self.mask is None or element_of(self.mask) == "bool", "its mask is bools")

    def evaluate(self, values: Mapping[SSAValue | None, Array], count: int) -> Array:
        form, tables = self.form, [_decoded(values[table]) for table in self.tables]
        if self.ids is None:
            return tables[0]
        ids = values[self.ids] if values[self.ids].ndim == 1 else values[self.ids][:, form.column]
        items, rows = self._members(values, len(ids), count)
        if form.skips_negative_ids:
            kept = _picked(ids, items) >= 0
            items, rows = items[kept], rows[kept]
        if form.grouping == BY_ROW:
            rows = _picked(values[self.groups], items).reshape(len(items), -1 if len(items) else 1)[:, 0]
            kept = (rows >= 0) | (not form.skips_negative_rows)
            items, rows = items[kept], check_indices(rows[kept], count)
        vectors = self._look_up(tables, _picked(ids, items))
        if form.grouping == EACH and len(items) == count and self.weights is None:
            return vectors
        weights = np.ones(len(items), vectors.dtype) if self.weights is None else _picked(values[self.weights], items)
        sums, divisors = np.zeros((count, vectors.shape[1]), vectors.dtype), np.zeros((count, 1), vectors.dtype)
        np.add.at(sums, rows, vectors * weights[:, None])
        if form.pooling:
            np.add.at(divisors, rows, weights[:, None] ** form.pooling)
            sums = np.where(divisors == 0, 0, sums / (divisors if form.pooling == 1 else np.sqrt(divisors)))
        empty = np.bincount(rows, minlength=count) == 0
        if form.default >= 0 and empty.any():
            sums[empty] = self._look_up(tables, np.array([form.default]))
        return sums

    def _members(self, values: Mapping[SSAValue | None, Array], ids: int, count: int) -> tuple[Array, Array]:
        """Items and their rows, as far as their places say."""
        mask = np.ones(ids, bool) if self.mask is None else values[self.mask]
        items = rows = np.arange(len(mask))
        if self.form.grouping == BY_OFFSET:
            starts = [*_picked(values[self.groups], np.arange(count)), *values[self.groups][count:], len(mask)]
            spans = [items[starts[row] : starts[row + 1]] for row in range(count)]
            items, rows = np.concatenate([items[:0], *spans]), np.arange(count).repeat([*map(len, spans)])
        return items[mask[items]], rows[mask[items]]

    def _look_up(self, tables: list[Array], ids: Array) -> Array:
        if not self.form.interleaved:
            whole = np.concatenate(tables) if len(tables) > 1 else tables[0]
            return np.asarray(whole[check_indices(ids, len(whole), bool(self.form.wraps))])
        vectors = np.empty((len(ids), tables[0].shape[1]), tables[0].dtype)
        for shard, table in enumerate(tables):
            own = ids % len(tables) == shard
            vectors[own] = table[check_indices(ids[own] // len(tables), len(table))]
        return vectors


def _decoded(table: Array) -> Array:
    if table.dtype != np.int8:
        return table
    head = table[:, :INT8_HEAD].copy().view(np.float32)
    return np.asarray(table[:, INT8_HEAD:] * head[:, :1] + head[:, 1:])


def _picked(x: Array, items: Array) -> Array:
    if items.max(initial=-1) >= len(x):
        raise WoodstarError("The parts of a sparse feature differ in length.")
    return np.asarray(x[items])


class Bags(Op):
    """[count, all widths]: each bag's pooled rows, side by side. `forms` has their numbers, one bag after another."""

    name = "ws.bags"
    count = Setting[Size]()
    forms = Setting[Array]()

    @classmethod
    def of(cls, bags: Sequence[Bag], count: Size) -> Self:
        forms = np.array([bag.full_form for bag in bags], np.int32)
        return cls(*(x for bag in bags for x in bag.operands), count=count, forms=forms)

    @cached_property
    def _forms(self) -> list[Form]:
        require(self.forms.shape[1:] == (len(Form._fields),) and len(self.forms), "it has a form for each bag")
        return [Form(*row) for row in self.forms.tolist()]

    @property
    def bags(self) -> Iterator[Bag]:
        operands = iter(self.operands)
        for form in self._forms:
            present = form.grouping != COPIED, form.grouping in (BY_ROW, BY_OFFSET), form.weighted, form.masked
            yield Bag(
                form, tuple(islice(operands, form.tables)), *(next(operands, None) if x else None for x in present)
            )

    def infer(self) -> Sequence[Attribute]:
        bags = list(self.bags)
        is_whole = all(bag.tables and bag.full_form == bag.form for bag in bags)
        require(
            is_whole and sum(len(bag.operands) for bag in bags) == len(self.operands), "its forms match its operands"
        )
        for bag in bags:
            bag.verify(self.count)
        return [TensorType.of((self.count, sum(bag.width for bag in bags)))]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        values: dict[SSAValue | None, Array] = dict(zip(self.operands, operands, strict=True))
        return [np.concatenate([bag.evaluate(values, *environment.shape((self.count,))) for bag in self.bags], 1)]
