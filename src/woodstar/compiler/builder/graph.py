"""The bottom of the builder: constants, sizes, and emitting each op once."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike
from xdsl.ir import Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.builder.tensor import STRING, ShapeLike, SizeLike, Tensor, TensorLike
from woodstar.compiler.ir.checks import NameSize, ReadSize, Require, Sizes, fill_message
from woodstar.compiler.ir.core import Constant, Reshape
from woodstar.compiler.ir.interpreter import fold
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.settings import Frozen
from woodstar.compiler.ir.sizes import MAX_DIMENSION, SIGNED, Polynomial, Shape, Size, greatest, is_negative, product
from woodstar.compiler.ir.types import ELEMENTS, Array, TensorType, as_bytes, tensor_type
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES

if TYPE_CHECKING:
    from woodstar.compiler.builder import Builder

INT32, INT64, FLOAT32, BOOL = DTYPES["i32"], DTYPES["i64"], DTYPES["f32"], DTYPES["bool"]
# A tensor with more elements is data, not a shape.
MOST_SIZES = 16
# A size whose text is longer gets a symbol of its own, so that no chain of ops makes sizes grow without bound.
_LONGEST_SIZE = 160
MAX_PIECES = 10_000  # that one tensor is cut into: a number in a file decides that, and each piece is an op


class Emitted(NamedTuple):
    tensors: tuple[Tensor, ...]
    bound: Shape = ()


@dataclass(eq=False)
class Scope:
    """A block that is being built, and what has been emitted into it."""

    block: Block = field(default_factory=Block)
    emitted: dict[Hashable, Emitted] = field(default_factory=dict)
    is_loop: bool = False


@contextmanager
def verified() -> Iterator[None]:
    try:
        yield
    except VerifyException as error:
        raise WoodstarError(f"{str(error).replace('!ws.tensor', '').removeprefix('ws.')}.") from None


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    found = np.dtype(dtype).newbyteorder("=")
    if found.kind in "OSU":
        return STRING
    if found not in ELEMENTS:
        raise WoodstarError(f"A tensor can't hold {found}.")
    return found


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise WoodstarError(f"There is no axis {axis} among {rank}.")
    return int(axis) % rank


def normal_axes(axes: int | Sequence[int] | Array, rank: int) -> list[int]:
    found = [normal_axis(axis, rank) for axis in np.ravel(axes).tolist()]
    if len(set(found)) < len(found):
        raise WoodstarError(f"The axes {axes} name one twice.")
    return found


def piece_count(count: int) -> int:
    if count > MAX_PIECES:
        raise WoodstarError(f"A tensor can be cut into at most {MAX_PIECES:,} pieces, not {count:,}.")
    return count


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _key(setting: Any) -> Hashable:
    if isinstance(setting, np.ndarray):
        return Frozen.of(setting)
    if isinstance(setting, tuple | list):
        return tuple(map(_key, setting))
    # 0.0 and -0.0 are equal, but not interchangeable.
    return repr(setting) if isinstance(setting, float) else cast(Hashable, setting)


class Graph:
    def __init__(self) -> None:
        self._scopes = [Scope()]
        self._known_tensors: dict[Hashable, Tensor] = {}
        self._symbols: list[str] = []
        self._whole = cast("Builder", self)

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        """Without a dtype, Python's floats become float32 and its integers int64."""
        array = np.asarray(value)
        if array.dtype.kind in "SU" or (dtype is not None and as_dtype(dtype) == STRING):
            # NumPy's own strings would lose the zeros at their ends.
            array = np.asarray(value, object)
        if dtype is not None:
            try:
                with np.errstate(over="ignore"):
                    array = np.asarray(value, as_dtype(dtype))
            except (OverflowError, ValueError):
                raise WoodstarError(f"{value} can't be {np.dtype(dtype)}.") from None
        elif array.dtype == np.float16 or (array.dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic)):
            array = array.astype(np.float32)
        frozen = Frozen.of(
            as_bytes(array) if array.dtype == STRING else array.astype(as_dtype(array.dtype), copy=False)
        )
        if frozen not in self._known_tensors:
            self._know(frozen, frozen.array, DTYPES[frozen.element])
        return self._known_tensors[frozen]

    def shape(self, x: TensorLike) -> Tensor:
        """An int64 tensor. Arithmetic on it costs nothing at run time."""
        return self._from_known(np.array(self._tensor(x).shape, object), INT64)

    def sizes(self, x: ShapeLike) -> Shape:
        """The elements of an integer tensor, as sizes: for use in a shape, or in arithmetic with one."""
        if isinstance(x, list | tuple):
            return tuple(map(self.size, x))
        tensor = self._tensor(x)
        if tensor.dtype.kind not in "iu" and tensor.size != 0:
            raise WoodstarError(f"Sizes are integers, but this is a {tensor}.")
        if tensor._known is not None:
            return tuple(tensor._known.ravel().tolist())
        if not isinstance(tensor.size, int) or tensor.size > MOST_SIZES:
            raise WoodstarError(f"A shape has a fixed length of at most {MOST_SIZES}, but this is a {tensor}.")
        source = tensor._original if tensor._original.size == tensor.size else tensor
        return self._emit(ReadSize, source, fresh=tensor.size, prefix=SIGNED).bound if tensor.size else ()

    def size(self, x: SizeLike | Array) -> Size:
        """The only element of an integer tensor, as a size."""
        if isinstance(x, int | np.integer | Polynomial):
            return x if isinstance(x, Polynomial) else int(x)
        return self.sizes(self._single(self._tensor(x)))[0]

    def same_size(self, a: SizeLike, b: SizeLike, what: str = "sizes") -> Size:
        """One size for two that must be equal. If they may not be, that is checked at run time."""
        a, b = self.size(a), self.size(b)
        self._require(a - b, f"The {what} must be equal, but are {{}} and {{}}.", a, b)
        return b if isinstance(b, int) else a

    def _tensor(self, x: TensorLike) -> Tensor:
        if isinstance(x, Tensor):
            return x
        kinds = set(map(type, _leaves(x)))
        if Tensor in kinds:
            return self._whole.stack(cast(Sequence[TensorLike], x))
        return self._from_known(np.array(x, object), INT64) if Polynomial in kinds else self.constant(x)

    def _from_known(self, elements: Any, dtype: np.dtype[Any]) -> Tensor:
        """A constant, or an int32 or int64 tensor of sizes."""
        array = np.asarray(elements, object) if dtype == STRING else np.asarray(elements)
        if array.dtype != object or dtype == STRING:
            return self.constant(array.astype(dtype, copy=False))
        if not any(isinstance(item, Polynomial) for item in array.flat):
            wrapped = np.array([int(item) % 2**64 for item in array.flat], np.uint64)
            return self.constant(wrapped.astype(dtype).reshape(array.shape))
        key = dtype, array.shape, tuple(array.flat)
        if key not in self._known_tensors:
            self._know(key, array, dtype)
        return self._known_tensors[key]

    def _know(self, key: Hashable, array: Array, dtype: np.dtype[Any]) -> None:
        tensor = self._known_tensors[key] = Tensor(self._whole, dtype, array.shape)
        tensor._known = array

    def _single(self, x: Tensor) -> Tensor:
        self._require(x.size - 1, "One element is needed, but there are {}.", x.size)
        return self._view(x, ())

    def _dimension(self, size: SizeLike) -> Size:
        size = self.size(size)
        self._require(is_negative(size), "A size can't be negative, but one is {}.", size)
        return greatest(size, 0)

    def _dimensions(self, shape: ShapeLike) -> Shape:
        return tuple(map(self._dimension, self.sizes(shape)))

    def _require(self, zero: Size, message: str, *shown: Size) -> None:
        if zero == 0:
            return
        # A branch or a loop's body may never run.
        if isinstance(zero, int) and len(self._scopes) == 1:
            raise WoodstarError(fill_message(message, shown))
        self._emit(Require, zero=zero, message=message, shown=shown)

    def _view(self, x: Tensor, shape: Shape) -> Tensor:
        """A reshape whose number of elements is right, or has been required to be."""
        if x.shape == shape:
            return x
        x, count = x._original, product(shape)
        if x.shape == shape:
            return x
        if x._known is not None and x.size == count and all(isinstance(size, int) for size in shape):
            return self._from_known(x._known.reshape(cast(tuple[int, ...], shape)), x.dtype)
        view = self._one(Reshape, x, shape=shape, **({} if x.size == count else {"checked": 1}))
        view._original = x
        return view

    def _new_symbol(self, prefix: str = "n") -> str:
        self._symbols.append(f"{prefix}{len(self._symbols)}")
        return self._symbols[-1]

    def _value(self, x: Tensor) -> SSAValue:
        if x._ssa is None:
            assert x._known is not None
            if x.value is None:
                with verified():
                    type = TensorType.of(x.shape, ELEMENTS[x.dtype])
                return self._value(self._emit(Sizes, values=tuple(x._known.flat), types=(type,)).tensors[0])
            with verified():
                op = Constant(value=x._known)
            x._builder._scopes[0].block.add_op(op)
            x._ssa, x._scope = op.result, x._builder._scopes[0]
        if x._scope not in self._scopes:
            raise WoodstarError(f"A {x} is used outside the branch, loop or model that made it.")
        return x._ssa

    def _wrap(self, value: SSAValue, scope: Scope) -> Tensor:
        type = tensor_type(value)
        if any(isinstance(size, int) and size > MAX_DIMENSION for size in type.shape):
            raise WoodstarError(f"An axis has at most {MAX_DIMENSION:,} places, but a shape is {list(type.shape)}.")
        tensor = Tensor(self._whole, DTYPES[type.computed_element], type.shape)
        tensor._ssa, tensor._scope = value, scope
        if all(isinstance(size, int) or len(repr(size)) <= _LONGEST_SIZE for size in type.shape):
            return tensor
        short = tuple(
            size if len(repr(size)) <= _LONGEST_SIZE else self._emit(NameSize, fresh=1, value=size).bound[0]
            for size in type.shape
        )
        return self._one(Reshape, tensor, shape=short, checked=1)

    def _recall(self, key: Hashable) -> Emitted | None:
        for scope in self._scopes:
            if found := scope.emitted.get(key):
                return found
        return None

    def _add(self, op: Op) -> tuple[Tensor, ...]:
        scope = self._scopes[-1]
        scope.block.add_op(op)
        return tuple(self._wrap(result, scope) for result in op.results)

    def _emit(
        self, kind: type[Op], /, *operands: Tensor, fresh: int = 0, prefix: str = "n", **settings: Any
    ) -> Emitted:
        key = kind, operands, fresh, tuple(settings), _key(tuple(settings.values()))
        if found := self._recall(key):
            return found
        if fresh:
            settings["binds"] = tuple(self._new_symbol(prefix) for _ in range(fresh))
        values = [self._value(x) for x in operands]
        with verified():
            op = kind(*values, **settings)
        constants = [x.value for x in operands if x.value is not None]
        folded = fold(op, constants) if len(constants) == len(operands) and kind is not Sizes else None
        if folded is None:
            emitted = Emitted(self._add(op), op.bound)
        else:
            emitted = Emitted(tuple(map(self.constant, folded.arrays)), folded.bound)
            op.drop_all_references()
        self._scopes[-1].emitted[key] = emitted
        return emitted

    def _one(self, kind: type[Op], /, *operands: Tensor, shape: Shape | None = None, **settings: Any) -> Tensor:
        """The result of an op that has one. `shape` is for those whose type must be given."""
        if shape is not None:
            with verified():
                settings["types"] = (TensorType.of(shape, ELEMENTS[operands[0].dtype]),)
        return self._emit(kind, *operands, **settings).tensors[0]
