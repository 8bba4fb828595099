"""Reading serialized tf.Examples, which are untrusted bytes, and crossing bags of features.

An Example's field 1 is a map from names to Features; a SequenceExample adds a map from names to lists of Features as
field 2. A Feature is a list of bytes (field 1), floats (2) or integers (3), whose field 1 repeats, packed or not.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.numerals import shown
from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import Size
from woodstar.compiler.ir.strings import bag_arrays, bag_types, require_elements
from woodstar.compiler.ir.tables import key_count, listed_keys, require_index
from woodstar.compiler.ir.types import TensorType, element_of, ranked_shape, require, shape_of
from woodstar.errors import WoodstarError
from woodstar.formats.wire_fields import DELIMITED, FIXED32, VARINT, WireError, fields, read_varint

# A few long bags multiply into more than any request should hold.
MAX_CROSSES = 2**26
MAX_CROSSED_BAGS = 15

# By field number: a Feature's element, what messages call it, and the wire type of one value that is not packed.
_LISTS = {1: ("string", "bytes", DELIMITED), 2: ("f32", "floats", FIXED32), 3: ("i64", "integers", VARINT)}
LIST_FIELDS = {element: number for number, (element, _, _) in _LISTS.items()}


def _parts(message: bytes, number: int) -> Iterator[bytes]:
    for field in fields(message, 0, len(message)):
        if field.number == number:
            if field.wire_type != DELIMITED:
                raise WireError
            yield message[field.value : field.end]


class FindFeatures(Op):
    """examples [rows], index, names -> [names, rows]: each name's value in the map that is `field`, or "" for none.

    Of entries with one name the last wins; but for the first `dense` names, as in TensorFlow, an empty one never does.
    """

    name = "ws.find_features"
    arity = (4,)
    exact = True
    field = Setting[int](1)
    dense = Setting[int](0)

    def infer(self) -> Sequence[Attribute]:
        examples, index, *names = self.operands
        require_elements([examples], "string")
        require_index(index, names)
        return [TensorType.of((key_count(names), *ranked_shape(examples, 1)), "string")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        examples, names = operands[0], listed_keys(*operands[2:])
        positions, found = {name: i for i, name in enumerate(names)}, np.full((len(names), len(examples)), b"", object)
        for row, example in enumerate(examples):
            try:
                for entry in [entry for features in _parts(example, self.field) for entry in _parts(features, 1)]:
                    name, value = ([b"", *_parts(entry, number)][-1] for number in (1, 2))
                    if name in positions and (value or positions[name] >= self.dense):
                        found[positions[name], row] = value
            except WireError:
                raise WoodstarError(f"Example {row} is not a serialized tf.Example.") from None
        return [found]


class _FeatureOp(Op):
    """Reads one `row` of the features that were found. Its second operand is that feature's name, for messages."""

    exact = True
    row = Setting[int]()
    element = Setting[str]()

    def checked_rows(self) -> Size:
        require_elements(self.operands[:2], "string", "u8")
        names, rows = ranked_shape(self.operands[0], 2)
        require(isinstance(names, int) and 0 <= self.row < names, "its row is one of those found")
        require(self.element in ("string", "f32", "i64"), "a feature holds strings, f32 or i64")
        return rows

    def read(self, found: Array, name: Array, steps: int = 0) -> Iterator[list[Any] | None]:
        """Each example's values, or None if it lacks the feature."""
        for row, feature in enumerate(found[self.row]):
            label = f'The feature "{shown(name.tobytes())}" of example {row}'
            try:
                yield list(_parts(feature, 1)) if steps else self._values(feature, label) if feature else None
            except WireError:
                raise WoodstarError(f"{label} is damaged.") from None

    def _values(self, feature: bytes, label: str) -> list[Any]:
        kind, *others = fields(feature, 0, len(feature))
        if others or kind.number not in _LISTS or kind.wire_type != DELIMITED:
            raise WireError
        element, held, single = _LISTS[kind.number]
        if element != self.element:
            needed = next(word for other, word, _ in _LISTS.values() if other == self.element)
            raise WoodstarError(f"{label} holds {held}, but the model needs {needed}.")
        values: list[Any] = []
        for field in fields(feature, kind.value, kind.end):
            if field.number == 1:
                if field.wire_type not in (single, DELIMITED):
                    raise WireError
                values += _unpacked(feature[field.value : field.end], element)
        return values


def _unpacked(data: bytes, element: str) -> list[Any]:
    if element == "string":
        return [data]
    if element == "f32":
        if len(data) % 4:
            raise WireError
        return list(struct.unpack(f"<{len(data) // 4}f", data))
    values, at = [], 0
    while at < len(data):
        value, at = read_varint(data, at, len(data))
        values.append(value - (value >> 63 << 64))
    return values


class SparseFeature(_FeatureOp):
    """found, name -> a bag of values for each example, and the values. With `steps`, those are a list's Features."""

    name = "ws.sparse_feature"
    arity = (2,)
    steps = Setting[int](0)

    def infer(self) -> Sequence[Attribute]:
        require(not self.steps or self.element == "string", "steps are strings")
        return [*bag_types(self.checked_rows(), self.bound), TensorType.of(self.bound[:1], self.element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        rows = [values or [] for values in self.read(operands[0], operands[1], self.steps)]
        values = np.array([value for row in rows for value in row], environment.numpy(self.element))
        return [*bag_arrays([*map(len, rows)]), values]


class DenseFeature(_FeatureOp):
    """found, name, default [width] -> [examples, width]. Without a default, every example must have the feature."""

    name = "ws.dense_feature"
    arity = (2, 3)
    width = Setting[int]()

    def infer(self) -> Sequence[Attribute]:
        for default in self.operands[2:]:
            require((element_of(default), shape_of(default)) == (self.element, (self.width,)), "its default is a row")
        return [TensorType.of((self.checked_rows(), self.width), self.element)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        found, name, *default = operands
        rows = []
        for row, values in enumerate(self.read(found, name)):
            label = f'The feature "{shown(name.tobytes())}" of example {row}'
            if values is None and not default:
                raise WoodstarError(f"{label} is missing, and has no default.")
            if values is not None and len(values) != self.width:
                raise WoodstarError(f"{label} has {len(values)} values, but the model needs {self.width}.")
            rows.append(default[0].tolist() if values is None else values)
        return [np.array(rows, environment.numpy(self.element)).reshape(len(rows), self.width)]


class Cross(Op):
    """Each operand is the row of each item of some bags, in order. A row's crosses take one item from each of its bags.

    Gives a bag of crosses for each row, and then for each operand which item each cross takes. The last varies fastest.
    """

    name = "ws.cross"
    exact = True
    rows = Setting[Size]()

    def infer(self) -> Sequence[Attribute]:
        require(0 < len(self.operands) <= MAX_CROSSED_BAGS, f"it crosses 1 to {MAX_CROSSED_BAGS} features")
        require(all(element_of(x) == "i64" and ranked_shape(x, 1) for x in self.operands), "rows are i64")
        return [*bag_types(self.rows, self.bound), *[TensorType.of(self.bound[:1], "i64")] * len(self.operands)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        rows = environment.size(self.rows)
        if any(np.any(np.diff(ids, prepend=0, append=rows - 1) < 0) for ids in operands if ids.size):
            raise WoodstarError(f"The rows of a crossed feature must be in order, and below {rows}.")
        starts = [np.searchsorted(ids, np.arange(rows + 1)).tolist() for ids in operands]
        bags = [[range(start[row], start[row + 1]) for start in starts] for row in range(rows)]
        lengths = [prod(map(len, row)) for row in bags]
        if sum(lengths) > MAX_CROSSES:
            raise WoodstarError(f"A cross of features has more than {MAX_CROSSES} items.")
        picks = np.array([pick for row in bags for pick in product(*row)], np.int64).reshape(-1, len(operands))
        return [*bag_arrays(lengths), *picks.T]

    def expansion(self, *operands: Array) -> Size:
        return self.rows + prod(map(len, operands))
