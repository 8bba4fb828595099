"""The columns of a table that hold one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from math import prod

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.table import Cells, Chunk, Table, even_cells, row_size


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
    return spread(table, spec, columns) if columns else None


def spread(table: Table, spec: TensorSpec, columns: tuple[str, ...]) -> Field:
    if len(columns) > 1 and row_size(spec) not in (None, len(columns)):
        raise WoodstarError(
            f"{table.name} has {len(columns)} columns for {spec.name!r}, but its shape is {spec.show_shape()}."
        )
    return Field(spec, columns)
