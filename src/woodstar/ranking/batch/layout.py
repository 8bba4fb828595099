"""Which columns of a table make which of a model's tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Bag, Signature, TensorSpec
from woodstar.progress import note
from woodstar.ranking.batch.bags import inputs_of, structure
from woodstar.ranking.batch.examples import ExampleField, as_columns
from woodstar.ranking.batch.fields import Field, find_field, spread
from woodstar.ranking.batch.table import Cells, Chunk, Indices, Table, row_size
from woodstar.ranking.requests import show_names, unknown


class Layout:
    """`renamed` gives the columns of the inputs that are not in columns of their own names."""

    def __init__(
        self, table: Table, signature: Signature, bags: Sequence[Bag], renamed: Mapping[str, Sequence[str]]
    ) -> None:
        self._bags = bags
        self._fields: dict[str, Field | ExampleField] = {}
        self._dense: list[TensorSpec] = []
        lists = {name for bag in bags for name in (bag.values, bag.weights) if name}
        derived = {name for bag in bags for name in inputs_of(bag)} - lists
        aliases = {bag.values: (bag.name, bag.values) for bag in bags}
        specs = {spec.name: spec for spec in signature.inputs if spec.name not in derived}
        readable = [*specs, *(feature.name for spec in specs.values() for feature in spec.features)]
        for name in renamed:
            if name not in readable:
                raise unknown("input", name, readable)
        missing: list[str] = []

        def locate(spec: TensorSpec, is_optional: bool) -> Field | None:
            names = aliases.get(spec.name, (spec.name,))
            if spec.name in renamed:
                columns = [(column, table.find(column)) for column in renamed[spec.name]]
                missing.extend(column for column, found in columns if found is None)
                return spread(table, spec, tuple(found or column for column, found in columns))
            if (field := find_field(table, spec, names)) is None and not is_optional:
                missing.append(names[0])
            return field

        def from_features(spec: TensorSpec) -> ExampleField:
            found = {x.name: locate(as_columns(x), x.default is not None or row_size(x) is None) for x in spec.features}
            absent = [name for name, field in found.items() if field is None and name not in missing]
            if not any(found.values()):
                missing.extend(absent)
            elif absent and not missing:
                note(f"{table.name} has no column for {show_names(absent)}. The model gets its examples without them.")
            return ExampleField(spec, tuple(filter(None, found.values())))

        for name, spec in specs.items():
            if name in lists:
                spec = replace(spec, shape=(None, None, *spec.shape[1:]))
            if spec.features and table.has_blanks and name not in renamed and table.find(name) is None:
                field: Field | ExampleField | None = from_features(spec)
            else:
                field = locate(spec, spec.default is not None)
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
