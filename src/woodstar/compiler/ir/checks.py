"""Ops that pass between sizes and tensors, and those that fail a run on purpose."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import Size, product
from woodstar.compiler.ir.types import INTEGERS, element_of, require, shape_of
from woodstar.errors import WoodstarError


def fill_message(message: str, values: Sequence[Any]) -> str:
    for value in values:
        message = message.replace("{}", value.decode(errors="replace") if isinstance(value, bytes) else str(value), 1)
    return message


class Sizes(Op):
    """Its `values` as an integer tensor of the type that is given."""

    name = "ws.sizes"
    arity = (0,)
    values = Setting[tuple[Size, ...]]()

    def infer(self) -> Sequence[Attribute]:
        type = self.declared_type
        require(type.element in INTEGERS and product(type.shape) == len(self.values), "it has a value for each integer")
        return [type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        values = np.array([environment.size(size) for size in self.values], np.int64)
        type = self.declared_type
        return [values.astype(environment.numpy(type.element)).reshape(environment.shape(type.shape))]


class ReadSize(Op):
    """Binds a symbol to each element of a small integer tensor."""

    name = "ws.read_size"
    arity = (1,)

    def infer(self) -> Sequence[Attribute]:
        (x,) = self.operands
        require(element_of(x) in INTEGERS and product(shape_of(x)) == len(self.binds), "it binds each of its integers")
        return ()

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        environment.symbols.update(zip(self.binds, operands[0].astype(np.int64).ravel().tolist(), strict=True))
        return ()


class NameSize(Op):
    """Binds a symbol to a dimension whose expression has grown long."""

    name = "ws.name_size"
    arity = (0,)
    value = Setting[Size]()

    def infer(self) -> Sequence[Attribute]:
        require(len(self.binds) == 1, "it binds one symbol")
        return ()

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        environment.symbols[self.binds[0]] = environment.size(self.value)
        return ()


class Check(Op):
    """Fails unless all its bools are true. `{}` in the message shows the second operand at the first that is not."""

    name = "ws.check"
    arity = (1, 2)
    checks = True
    message = Setting[str]()

    def infer(self) -> Sequence[Attribute]:
        require(self.message and element_of(self.operands[0]) == "bool", "it has a message, and takes bools")
        require(len({shape_of(x) for x in self.operands}) == 1, "it has a value for each bool")
        return ()

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        holds, *shown = operands
        if not holds.all():
            raise WoodstarError(fill_message(self.message, [values.flat[holds.argmin()] for values in shown]))
        return ()


class Require(Op):
    """Fails unless a size is zero. Each `{}` in the message shows the next of `shown`."""

    name = "ws.require"
    arity = (0,)
    checks = True
    zero = Setting[Size]()
    message = Setting[str]()
    shown = Setting[tuple[Size, ...]](())

    def infer(self) -> Sequence[Attribute]:
        require(self.message, "it has a message")
        return ()

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        if environment.size(self.zero):
            raise WoodstarError(fill_message(self.message, [environment.size(size) for size in self.shown]))
        return ()
