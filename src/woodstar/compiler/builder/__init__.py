"""Builds IR from NumPy-like calls. Frontends and users' own ops are written over it.

It folds what is known as it goes: constants, and arithmetic on shapes. Equal ops are made once. Each file adds one
family of methods to the class in the file before it: graph, arithmetic, shapes, reductions, indexing, sparse, products
and control.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike
from xdsl.ir import Region

from woodstar.compiler.builder.control import Control
from woodstar.compiler.builder.graph import as_dtype, piece_count, verified
from woodstar.compiler.builder.tensor import STRING, Tensor, TensorLike
from woodstar.compiler.ir.core import Entry, Weight
from woodstar.compiler.ir.op import Op, Yield
from woodstar.compiler.ir.sizes import Size, symbol
from woodstar.compiler.ir.types import ELEMENTS, TensorType
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.errors import WoodstarError

__all__ = ["STRING", "Builder", "EntryBuilder", "Size", "Tensor", "TensorLike", "piece_count"]


class Builder(Control):
    """Makes tensors from tensors. A method means what NumPy's function of that name does, unless it says otherwise.

    A tensor may also be given as an array, a number, a string, a size or a list. A size may also be given as an
    integer tensor of one element, and a shape as one of one axis.
    """


class EntryBuilder(Builder):
    """A frontend's builder for one entry."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self._inputs: list[str] = []
        self._named_sizes: dict[str, Size] = {}
        self._weights: dict[str, Tensor] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None]) -> Tensor:
        """Sizes with the same name are equal. None is a size of its own."""
        block = self._scopes[0].block
        with verified():
            type = TensorType.of(tuple(map(self._input_size, shape)), ELEMENTS[as_dtype(dtype)])
        self._inputs.append(name)
        return self._wrap(block.insert_arg(type, len(block.args)), self._scopes[0])

    def _input_size(self, size: int | str | None) -> Size:
        if not isinstance(size, str):
            return symbol(self._new_symbol()) if size is None else int(size)
        if size not in self._named_sizes:
            self._named_sizes[size] = symbol(self._new_symbol())
        return self._named_sizes[size]

    def weight(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> Tensor:
        """A tensor that is bound by name at load. One that is stored as "f16" or "bf16" is read as float32."""
        element = dtype if isinstance(dtype, str) and dtype in ("f16", "bf16") else ELEMENTS[as_dtype(dtype)]
        with verified():
            op = Weight(tensor=name, types=[TensorType.of(tuple(map(int, shape)), element)])
        if name not in self._weights:
            self._scopes[0].block.add_op(op)
            self._weights[name] = self._wrap(op.result, self._scopes[0])
        elif self._value(self._weights[name]).type != op.result.type:
            raise WoodstarError(f"Two weights of different types are named {name!r}.")
        return self._weights[name]

    def emit(self, kind: type[Op], /, *operands: TensorLike, fresh: int = 0, **settings: Any) -> list[Tensor]:
        """Any op's results. It gets `fresh` new symbols to bind."""
        return list(self._emit(kind, *map(self._tensor, operands), fresh=fresh, **settings).tensors)

    def finish(self, outputs: Mapping[str, TensorLike]) -> Entry:
        block = self._scopes[0].block
        block.add_op(Yield(*[self._value(self._tensor(x)) for x in outputs.values()]))
        entry = Entry(regions=[Region(block)], sym_name=self._name, inputs=tuple(self._inputs), outputs=tuple(outputs))
        remove_dead_code(entry)
        return entry
