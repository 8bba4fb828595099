"""Store embedding tables in fewer bits: as f16, or as int8 with a scale and an offset for each row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from woodstar.compiler.ir.bags import INT8_HEAD, Bag, Bags
from woodstar.compiler.ir.core import Entry, Gather, Weight, nested_ops, viewed
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.types import TensorType, shape_of, tensor_type
from woodstar.compiler.passes.editing import Editor
from woodstar.compiler.passes.lookups import looked_up
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.errors import WoodstarError

# A narrower table saves too little for the error, and for int8 nothing.
_NARROWEST = 4
_ROWS_AT_ONCE = 1 << 14


def narrow_tables(entries: Sequence[Entry], table_type: str) -> dict[str, tuple[str, int]]:
    """Each new weight's name, with the name and the width of the f32 table that `encode_table` makes it from."""
    made: dict[str, tuple[str, int]] = {}

    def narrowed(bag: Bag, edit: Editor) -> Bag:
        weights = [producer(viewed(table), Weight) for table in bag.tables]
        is_f32 = all(weight and tensor_type(weight.result).element == "f32" for weight in weights)
        if bag.ids is None or not is_f32 or cast(int, bag.width) < _NARROWEST:
            return bag
        tables = []
        for weight, table in zip(cast(list[Weight], weights), bag.tables, strict=True):
            (rows, width), name = shape_of(table), f"{weight.tensor} as {table_type} x {bag.width}"
            made[name] = weight.tensor, cast(int, width)
            type = (
                TensorType.of((rows, width), "f16")
                if table_type == "f16"
                else TensorType.of((rows, width + INT8_HEAD), "i8")
            )
            tables.append(edit.add(Weight(tensor=name, types=[type])))
        return replace(bag, tables=tuple(tables))

    for entry in entries:
        for op in list(nested_ops(entry.block)):
            edit = Editor(op)
            old = list(op.bags) if isinstance(op, Bags) else []
            if isinstance(op, Gather) and (lookup := looked_up(op.result, edit)):
                old = [lookup]
            if (new := [narrowed(bag, edit) for bag in old]) != old:
                shape = shape_of(op.result)
                op.result.replace_all_uses_with(edit.reshape(edit.add(Bags.of(new, shape[0])), shape))
        remove_dead_code(entry)
    return made


def encode_table(name: str, table: NDArray[np.float32], table_type: str) -> NDArray[Any]:
    """A few rows at a time, since the table may be far larger than what it becomes."""
    rows, width = table.shape
    out = np.empty((rows, width), np.float16) if table_type == "f16" else np.empty((rows, width + INT8_HEAD), np.int8)
    for first in range(0, rows, _ROWS_AT_ONCE):
        part, into = np.array(table[first : first + _ROWS_AT_ONCE]), out[first : first + _ROWS_AT_ONCE]
        limit = np.finfo(np.float16).max if table_type == "f16" else np.finfo(np.float32).max / 4
        if not np.abs(part).max() <= limit:
            value = part[~(np.abs(part) <= limit)][0]
            raise WoodstarError(
                f"The table {name!r} has the value {value:g}, which {table_type} can't hold. Keep it as f32."
            )
        if table_type == "f16":
            into[:] = part
            continue
        low, high = part.min(1, keepdims=True), part.max(1, keepdims=True)
        scale, offset = (high - low) / np.float32(254), (high + low) / np.float32(2)
        into[:, :INT8_HEAD] = np.concatenate([scale, offset], 1).view(np.int8)
        into[:, INT8_HEAD:] = np.rint((part - offset) / np.where(scale == 0, 1, scale)).clip(-127, 127)
    return out
