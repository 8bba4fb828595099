"""Parsing tf.Example and tf.SequenceExample. One pass finds every feature; then each that is needed is read."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from woodstar.compiler.builder import EntryBuilder, Size, Tensor
from woodstar.compiler.frontends.tensorflow.ops.ragged import splits_of_ids
from woodstar.compiler.frontends.tensorflow.ops.sparse import shape_tensor
from woodstar.compiler.frontends.tensorflow.ops.strings import as_vector
from woodstar.compiler.frontends.tensorflow.registry import DType, Outputs, known, op, runs
from woodstar.compiler.ir.features import DenseFeature, FindFeatures, SparseFeature
from woodstar.compiler.ir.numerals import shown
from woodstar.compiler.ir.tables import IndexKeys, pack_strings
from woodstar.compiler.ir.types import ELEMENTS

_CONTEXT, _FEATURE_LISTS = 1, 2
_LIST_OUTPUTS = ("dense_values", "dense_lengths", "ragged_values", "ragged_outer_splits", "ragged_inner_splits")


class _Bags(NamedTuple):
    indices: Tensor
    values: Tensor
    rows: Size
    longest: Size


class _Feature(NamedTuple):
    """Row `row` of `found` holds this feature of each example."""

    g: EntryBuilder
    found: Tensor
    row: int
    name: bytes

    def bags(self, dtype: DType, steps: int = 0) -> _Bags:
        operands = self.found, as_vector(self.g, self.name)
        read = self.g.emit(SparseFeature, *operands, fresh=2, row=self.row, element=ELEMENTS[dtype], steps=steps)
        return _Bags(read[0], read[2], *read[1].shape[:2])

    def steps(self) -> tuple[_Bags, "_Feature"]:
        """For a feature list: its steps, and those as a feature of their own."""
        steps = self.bags(np.dtype(object), steps=1)
        return steps, _Feature(self.g, steps.values[None], 0, self.name)

    def fixed(self, dtype: DType, shape: Sequence[int], default: Tensor | None) -> Tensor:
        g, width = self.g, prod(shape)
        operands = self.found, as_vector(g, self.name), *([] if default is None else [g.reshape(default, [width])])
        (values,) = g.emit(DenseFeature, *operands, row=self.row, element=ELEMENTS[dtype], width=width)
        return g.reshape(values, [values.shape[0], *shape])

    def dense(self, shape: Any, default: Tensor) -> Tensor:
        """If the first size is unknown, the default pads each example to the longest."""
        if not shape or shape[0] is not None:
            return self.fixed(default.dtype, shape, None if default.size == 0 and prod(shape) else default)
        g, bags, stride = self.g, self.bags(default.dtype), prod(shape[1:])
        if stride > 1:
            counts = g.segment(g.full(bags.values.shape, 1, np.int64), bags.indices[:, 0], bags.rows)
            message = f'The feature "{shown(self.name)}" has {{}} values, but the model needs a multiple of {stride}.'
            g.check(g.equal(counts % stride, 0), message, counts)
        padding = g.broadcast_to(g.reshape(default, []), [bags.rows, bags.longest])
        return g.reshape(
            g.scatter_nd(padding, bags.indices, bags.values), [bags.rows, bags.longest // stride, *shape[1:]]
        )


def _find(g: EntryBuilder, examples: Tensor, field: int, *groups: Sequence[bytes]) -> list[list[_Feature]]:
    """The features of each group of names, of which the first are the dense ones."""
    rows = {name: row for row, name in enumerate(dict.fromkeys(name for group in groups for name in group))}
    names = pack_strings(list(rows))
    dense = len(groups[0]) if field == _CONTEXT else 0
    (found,) = g.emit(
        FindFeatures, g.reshape(examples, [-1]), *g.emit(IndexKeys, *names), *names, field=field, dense=dense
    )
    return [[_Feature(g, found, rows[name], name) for name in group] for group in groups]


def _sparse_outputs(g: EntryBuilder, tensors: Sequence[tuple[Tensor, Tensor, Sequence[Size]]], batched: int) -> Outputs:
    """Each tensor is its indices, values and dense shape. A lone example's have no axis for the batch."""
    first = 0 if batched else 1
    return {
        "sparse_indices": [indices[:, first:] for indices, _, _ in tensors],
        "sparse_values": [values for _, values, _ in tensors],
        "sparse_shapes": [shape_tensor(g, shape[first:]) for _, _, shape in tensors],
    }


def _splits(g: EntryBuilder, bags: _Bags, dtype: DType) -> Tensor:
    return g.cast(splits_of_ids(g, bags.indices[:, 0], bags.rows), dtype)


def _parse(
    g: EntryBuilder,
    examples: Tensor,
    keys: Sequence[Sequence[bytes]],
    defaults: Sequence[Tensor],
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Any],
    ragged_types: Sequence[DType] = (),
    split_types: Sequence[DType] = (),
) -> Outputs:
    """`keys` are those of the sparse, the dense and the ragged features."""
    dense, sparse, ragged = _find(g, examples, _CONTEXT, keys[1], keys[0], keys[2])
    bags = [feature.bags(dtype) for feature, dtype in zip(sparse, sparse_types, strict=True)]
    lists = [feature.bags(dtype) for feature, dtype in zip(ragged, ragged_types, strict=True)]
    values = [feature.dense(*rest) for feature, *rest in zip(dense, dense_shapes, defaults, strict=True)]
    return _sparse_outputs(g, [(x.indices, x.values, (x.rows, x.longest)) for x in bags], examples.ndim) | {
        "dense_values": values if examples.ndim else [x[0] for x in values],
        "ragged_values": [x.values for x in lists],
        "ragged_row_splits": [_splits(g, x, dtype) for x, dtype in zip(lists, split_types, strict=True)],
    }


@op("ParseExampleV2")
def _parse_examples(
    g: EntryBuilder,
    examples: Tensor,
    *inputs: Tensor,
    sparse_types: list[DType],
    dense_shapes: list[Any],
    ragged_value_types: list[DType],
    ragged_split_types: list[DType],
) -> Outputs:
    keys = [known(x, "keys") for x in inputs[1:4]]
    return _parse(g, examples, keys, inputs[4:], sparse_types, dense_shapes, ragged_value_types, ragged_split_types)


@op("ParseExample")
def _parse_examples_v1(
    g: EntryBuilder, examples: Tensor, *inputs: Tensor, sparse_types: list[DType], dense_shapes: list[Any]
) -> Outputs:
    _, sparse, dense, defaults = runs(inputs, 1, len(sparse_types), len(dense_shapes))
    keys = [[known(x, "keys") for x in group] for group in (sparse, dense, [])]
    return _parse(g, examples, keys, defaults, sparse_types, dense_shapes)


@op("ParseSingleExample")
def _parse_example(
    g: EntryBuilder,
    example: Tensor,
    *defaults: Tensor,
    sparse_keys: list[bytes],
    dense_keys: list[bytes],
    sparse_types: list[DType],
    dense_shapes: list[Any],
) -> Outputs:
    return _parse(g, g.reshape(example, []), [sparse_keys, dense_keys, []], defaults, sparse_types, dense_shapes)


@op("ParseSequenceExampleV2")
def _parse_sequences(
    g: EntryBuilder,
    examples: Tensor,
    *inputs: Tensor,
    context_sparse_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[Any] = (),
    context_ragged_value_types: Sequence[DType] = (),
    context_ragged_split_types: Sequence[DType] = (),
    feature_list_sparse_types: Sequence[DType] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[Any] = (),
    feature_list_ragged_value_types: Sequence[DType] = (),
    feature_list_ragged_split_types: Sequence[DType] = (),
) -> Outputs:
    _, context_keys, list_keys, (optional,), defaults = runs(inputs, 1, 3, 3, 1)
    context_types = context_sparse_types, context_dense_shapes, context_ragged_value_types, context_ragged_split_types
    context = _parse(g, examples, [known(x, "keys") for x in context_keys], defaults, *context_types)
    sparse, dense, ragged = _find(g, examples, _FEATURE_LISTS, *(known(x, "keys") for x in list_keys))

    tensors = []
    for feature, dtype in zip(sparse, feature_list_sparse_types, strict=True):
        steps, step = feature.steps()
        bags = step.bags(dtype)
        indices = g.concat([g.take(steps.indices, bags.indices[:, 0]), bags.indices[:, 1:]], 1)
        tensors.append((indices, bags.values, [steps.rows, steps.longest, bags.longest]))
    lists: Outputs = _sparse_outputs(g, tensors, examples.ndim) | {name: [] for name in _LIST_OUTPUTS}

    settings = feature_list_dense_types, feature_list_dense_shapes, known(optional, "list of optional features")
    for feature, dtype, shape, may_lack in zip(dense, *settings, strict=True):
        steps, step = feature.steps()
        lengths = g.segment(g.full(steps.values.shape, 1, np.int64), steps.indices[:, 0], steps.rows)
        if not may_lack:
            g.check(lengths > 0, f'An example has no steps in the feature list "{shown(feature.name)}".')
        padding = g.zeros([steps.rows, steps.longest, *shape], dtype)
        values = g.scatter_nd(padding, steps.indices, step.fixed(dtype, shape, None))
        lists["dense_values"].append(values if examples.ndim else values[0])
        lists["dense_lengths"].append(lengths if examples.ndim else lengths[0])

    for feature, dtype, split_type in zip(
        ragged, feature_list_ragged_value_types, feature_list_ragged_split_types, strict=True
    ):
        steps, step = feature.steps()
        bags = step.bags(dtype)
        lists["ragged_values"].append(bags.values)
        lists["ragged_outer_splits"].append(_splits(g, steps, split_type))
        lists["ragged_inner_splits"].append(_splits(g, bags, split_type))
    parts = {"context": context, "feature_list": lists}
    return {f"{part}_{name}": values for part, outputs in parts.items() for name, values in outputs.items()}
