"""The builder's values, with NumPy's operators and indexing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from woodstar.compiler.ir.sizes import Polynomial, Shape, Size, product
from woodstar.compiler.ir.types import Array
from woodstar.errors import WoodstarError

if TYPE_CHECKING:
    from xdsl.ir import SSAValue

    from woodstar.compiler.builder import Builder
    from woodstar.compiler.builder.graph import Scope

STRING: np.dtype[Any] = np.dtype(object)


def _operator(method: str, swapped: bool = False) -> Callable[[Tensor, TensorLike], Tensor]:
    def apply(self: Tensor, other: TensorLike) -> Tensor:
        result: Tensor = getattr(self._builder, method)(*((other, self) if swapped else (self, other)))
        return result

    return apply


class Tensor:
    """A value that a model will compute. `==` tells whether two are the same value; `Builder.equal` compares them."""

    # So that `array * tensor` comes here.
    __array_ufunc__ = None

    def __init__(self, builder: Builder, dtype: np.dtype[Any], shape: Shape) -> None:
        self.dtype = dtype
        self.shape = shape
        self._builder = builder
        # Its elements, if the builder knows them: a constant's, or sizes in an array of objects.
        self._known: Array | None = None
        # Where it is in the IR. What is known gets there only when an op needs it.
        self._ssa: SSAValue | None = None
        self._scope: Scope | None = None
        # The tensor that it is a reshape of.
        self._original = self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def value(self) -> Array | None:
        """Its elements, if it is a constant."""
        return self._known if self._known is not None and self._known.dtype == self.dtype else None

    @property
    def T(self) -> Tensor:
        return self._builder.transpose(self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self._builder.cast(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        """Takes the sizes, or one sequence of them."""
        whole = len(shape) == 1 and (isinstance(shape[0], Sequence) or getattr(shape[0], "ndim", 0) == 1)
        return self._builder.reshape(self, shape[0] if whole else shape)

    def __getitem__(self, key: Any) -> Tensor:
        """Takes integers, sizes, slices, None and `...`. An integer tensor picks as `Builder.take` does."""
        items = list(key) if isinstance(key, tuple) else [key]
        rest = self.ndim - sum(item is not None and item is not ... for item in items)
        if rest < 0 or sum(item is ... for item in items) > 1:
            raise WoodstarError(f"{key} is not an index for a tensor with {self.ndim} axes.")
        b, x, axis = self._builder, self, 0
        for item in items:
            if item is ...:
                axis += rest
            elif item is None:
                x, axis = b.expand_dims(x, axis), axis + 1
            elif isinstance(item, slice):
                x, axis = b.slice(x, axis, item.start, item.stop, 1 if item.step is None else item.step), axis + 1
            elif isinstance(item, int | np.integer | Polynomial):
                x = b.squeeze(b.narrow(x, axis, b._from_end(b.size(item), x.shape[axis]), 1), axis)
            else:
                ids = b._tensor(item)
                x, axis = b.take(x, ids, axis, wrap=True), axis + ids.ndim
        return x

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape or not isinstance(self.shape[0], int):
            raise WoodstarError(f"{self} has no fixed number of rows to go through.")
        return (self[row] for row in range(self.shape[0]))

    def __bool__(self) -> NoReturn:
        raise WoodstarError("A tensor is neither true nor false until the model runs. Use `where` or `cond`.")

    def __repr__(self) -> str:
        return f"Tensor({'string' if self.dtype == STRING else self.dtype}{list(self.shape)})"

    def __neg__(self) -> Tensor:
        return self._builder.negative(self)

    def __abs__(self) -> Tensor:
        return self._builder.abs(self)

    def __invert__(self) -> Tensor:
        return self._builder.invert(self)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swapped=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swapped=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", swapped=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", swapped=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", swapped=True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", swapped=True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")


TensorLike: TypeAlias = Tensor | Array | np.generic | float | bytes | str | Polynomial | Sequence["TensorLike"]
SizeLike: TypeAlias = int | Polynomial | np.integer[Any] | Tensor
ShapeLike: TypeAlias = Sequence[SizeLike] | Tensor | Array
