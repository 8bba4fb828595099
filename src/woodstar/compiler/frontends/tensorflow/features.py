"""Finds the features that a signature parses from an input of serialized tf.Examples."""

from collections.abc import Iterator
from dataclasses import replace

from woodstar.compiler.builder import STRING, Tensor
from woodstar.compiler.frontends.tensorflow.graph import Node
from woodstar.compiler.frontends.tensorflow.importer import Importer
from woodstar.compiler.frontends.tensorflow.registry import DType, known, runs
from woodstar.formats.signature import TensorSpec

_PARSERS = ("ParseExampleV2", "ParseExample", "ParseSingleExample")
_RESHAPING = ("Reshape", "Squeeze", "EnsureShape")
_ATTRIBUTES = ("sparse_keys", "dense_keys", "sparse_types", "ragged_value_types", "dense_shapes")


def find_features(importer: Importer) -> dict[Node, tuple[TensorSpec, ...]]:
    """By the node that gives the examples. The importer must have made the signature's values."""
    found: dict[Node, dict[str, TensorSpec]] = {}
    for parser in importer.needs.uses:
        if parser.op in _PARSERS and parser.depth == 0:
            examples = parser.inputs[0].node
            while examples.op in _RESHAPING:
                examples = examples.inputs[0].node
            features = found.setdefault(examples, {})
            for feature in _features_of(importer, parser):
                if features.setdefault(feature.name, feature) != feature:  # each parser applies its own default
                    features[feature.name] = replace(feature, shape=(None, None), default=None)
    return {node: tuple(by_name[name] for name in sorted(by_name)) for node, by_name in found.items()}


def _features_of(importer: Importer, parser: Node) -> Iterator[TensorSpec]:
    given = dict.fromkeys(_ATTRIBUTES, ()) | importer.attributes(parser, _ATTRIBUTES)
    types, shapes = [*given["sparse_types"], *given["ragged_value_types"]], given["dense_shapes"]
    inputs = [importer.value(edge) for edge in parser.inputs[1:]]
    if parser.op == "ParseExampleV2":
        sparse, dense, ragged = (known(x, "keys") for x in inputs[1:4])
        lists = sparse + ragged
    elif parser.op == "ParseExample":
        lists, dense = ([known(x, "keys") for x in run] for run in [*runs(inputs, 1, len(types), len(shapes))][1:3])
    else:
        lists, dense = given["sparse_keys"], given["dense_keys"]
    for key, dtype in zip(lists, types, strict=True):
        yield _feature(key, dtype, (None,))
    for key, shape, default in zip(dense, shapes, inputs[len(inputs) - len(shapes) :], strict=True):
        yield _feature(key, default.dtype, shape, None if None in shape else default)


def _feature(key: bytes, dtype: DType, shape: tuple[int | None, ...], default: Tensor | None = None) -> TensorSpec:
    value = default.value.tolist() if default is not None and default.value is not None and default.size else None
    return TensorSpec(key.decode(errors="replace"), "string" if dtype == STRING else dtype.name, (None, *shape), value)
