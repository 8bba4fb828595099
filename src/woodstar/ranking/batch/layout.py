"""Which columns of a table make which of a model's tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Bag, Signature, TensorSpec
from woodstar.ranking.batch.bags import inputs_of, structure
from woodstar.ranking.batch.table import Cells, Chunk, Indices, Table, even_cells, row_size
from woodstar.ranking.requests import show_names, unknown


@dataclass(frozen=True)
class Field:
    """A tensor with a row for each of the table's. It has one column, or a column for each value of a row."""

    spec: TensorSpec
    columns: tuple[str, ...]

    def read(self, chunk: Chunk) -> Cells:
        if len(self.columns) > 1:
            single = replace(self.spec, shape=(None,))
            return even_cells(np.stack([Field(single, (each,)).read(chunk).values for each in self.columns], axis=1))
        cells, size = chunk.cells(self.columns[0], self.spec), row_size(self.spec)
        step = prod(each for each in self.spec.shape[2:] if isinstance(each, int))
        wrong = cells.counts % max(step, 1) != 0 if size is None else cells.counts != size
        if wrong.any():
            row, wanted = int(wrong.argmax()), f"a multiple of {step}" if size is None else size
            raise chunk.refusal(row, self.columns[0], f"it has {cells.counts[row]:,} values, not {wanted}.")
        return cells


def find_field(table: Table, spec: TensorSpec, names: Sequence[str] = ()) -> Field | None:
    """In the first column of these names, or the spec's own; or else in the columns NAME[0], NAME[1] and so on."""
    for name in names or (spec.name,):
        if (column := table.find(name)) is not None:
            return Field(spec, (column,))
    columns = tuple(takewhile(bool, (table.find(f"{spec.name}[{index}]") or "" for index in count())))
    return _spread(table, spec, columns) if columns else None


def _spread(table: Table, spec: TensorSpec, columns: tuple[str, ...]) -> Field:
    if len(columns) > 1 and row_size(spec) not in (None, len(columns)):
        raise WoodstarError(
            f"{table.name} has {len(columns)} columns for {spec.name!r}, but its shape is {spec.show_shape()}."
        )
    return Field(spec, columns)


class Layout:
    """`renamed` gives the columns of the inputs that are not in columns of their own names."""

    def __init__(
        self, table: Table, signature: Signature, bags: Sequence[Bag], renamed: Mapping[str, Sequence[str]]
    ) -> None:
        self._bags = bags
        self._fields: dict[str, Field] = {}
        self._dense: list[TensorSpec] = []
        lists = {name for bag in bags for name in (bag.values, bag.weights) if name}
        derived = {name for bag in bags for name in inputs_of(bag)} - lists
        aliases = {bag.values: (bag.name, bag.values) for bag in bags}
        specs = {spec.name: spec for spec in signature.inputs if spec.name not in derived}
        for name in renamed:
            if name not in specs:
                raise unknown("input", name, specs)
        missing: list[str] = []
        for name, spec in specs.items():
            if name in lists:
                spec = replace(spec, shape=(None, None, *spec.shape[1:]))
            if name in renamed:
                columns = {column: table.find(column) for column in renamed[name]}
                missing += (column for column, found in columns.items() if found is None)
                field: Field | None = _spread(table, spec, tuple(columns[each] or each for each in renamed[name]))
            elif (field := find_field(table, spec, aliases.get(name, ()))) is None and spec.default is None:
                missing.append(aliases.get(name, (name,))[0])
            if field is not None:
                if not all(isinstance(size, int) for size in spec.shape[2:]):
                    raise WoodstarError(f"The input {name!r} is {spec.show_shape()}, which no row can hold. Use NPZ.")
                self._fields[name] = field
                self._dense += [] if name in lists else [spec]
        if missing:
            raise WoodstarError(
                f"{table.name} has no column for {show_names(missing)}. Its columns are {show_names(table.columns)}. "
                "--columns INPUT=COLUMN takes an input from other columns, and --bag makes offsets from lists."
            )

    def most_rows(self) -> int | None:
        """How many rows a request must have, if the model fixes that. A scalar input is one row's."""
        sizes = [spec.shape[0] if spec.shape else 1 for spec in self._dense]
        return min((size for size in sizes if isinstance(size, int) and size), default=None)

    def read(self, chunk: Chunk) -> dict[str, Cells]:
        cells = {name: field.read(chunk) for name, field in self._fields.items()}
        carried: dict[str, str] = {}  # by the inputs that bags may share: the first bag's values
        for bag in self._bags:
            for name in inputs_of(bag)[1:]:
                other = name if name in cells else carried.setdefault(name, bag.values)
                if len(wrong := np.flatnonzero(self._items(cells, other) != self._items(cells, bag.values))):
                    column = self._fields[bag.values].columns[0]
                    problem = f"its list must be as long as that of {self._fields[other].columns[0]!r}."
                    raise chunk.refusal(int(wrong[0]), column, problem)
        return cells

    def batches(self, cells: Mapping[str, Cells], rows: int, most: int) -> Iterator[Indices]:
        """Rows go together only if their tensors have one shape: padding could change a score."""
        lengths = [cells[spec.name].counts for spec in self._dense if row_size(spec) is None]
        groups = [np.arange(rows)]
        if lengths:
            kinds = np.unique(np.stack(lengths, axis=1), axis=0, return_inverse=True)[1].reshape(-1)
            groups = np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1])
        for group in groups:
            yield from (group[start : start + most] for start in range(0, len(group), most))

    def request(self, cells: Mapping[str, Cells], rows: Indices) -> dict[str, NDArray[Any]]:
        inputs = {}
        taken = {name: each.take(rows) for name, each in cells.items()}
        for name, field in self._fields.items():
            inner = [size for size in field.spec.shape[2:] if isinstance(size, int)]
            inputs[name] = taken[name].values.reshape(int(self._items(taken, name).sum()), *inner)
        for spec in self._dense:
            items = inputs[spec.name]
            shape = (len(rows), len(items) // len(rows), *items.shape[1:])
            inputs[spec.name] = items.reshape(shape[: len(spec.shape)])
        for bag in self._bags:
            inputs |= structure(bag, self._items(taken, bag.values))
        return inputs

    def _items(self, cells: Mapping[str, Cells], name: str) -> Indices:
        """Each row's size along the tensor's second axis."""
        inner = prod(size for size in self._fields[name].spec.shape[2:] if isinstance(size, int))
        return cells[name].counts // max(inner, 1)
