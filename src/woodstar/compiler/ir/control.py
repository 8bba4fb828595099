"""Branches and loops. A size that differs between branches or iterations is a symbol that the op binds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Block, SSAValue

from woodstar.compiler.ir.core import Scope, yielded
from woodstar.compiler.ir.interpreter import bind_sizes, evaluate_block
from woodstar.compiler.ir.op import Array, Environment, Setting
from woodstar.compiler.ir.sizes import Size, symbol_name
from woodstar.compiler.ir.types import element_of, require, shape_of


def _check_condition(value: SSAValue) -> None:
    require(element_of(value) == "bool" and not shape_of(value), "a condition is one bool")


class _Control(Scope):
    def assignments(self, targets: Sequence[SSAValue], values: Sequence[SSAValue]) -> dict[str, Size]:
        """What its symbols become when these values take the targets' places. Also verifies that they can."""
        require(len(targets) == len(values), f"{len(values)} values take the place of {len(targets)}")
        binds, assigned = self.binds, dict[str, Size]()
        for target, value in zip(targets, values, strict=True):
            fits = element_of(target) == element_of(value) and len(shape_of(target)) == len(shape_of(value))
            for size, actual in zip(shape_of(target), shape_of(value), strict=False):
                name = symbol_name(size)
                fits &= actual == (assigned.setdefault(name, actual) if name and name in binds else size)
            if not fits:
                require(False, f"a {value.type} takes the place of a {target.type}")
        return assigned


class If(_Control):
    """Runs its first region if its operand is true, and else its second. The results' types are given."""

    name = "ws.if"
    arity = (1,)

    def infer(self) -> Sequence[Attribute]:
        _check_condition(self.operands[0])
        self.check_blocks(2)
        for block in self.blocks:
            require(not block.args, "its regions take no arguments")
            self.assignments(self.results, yielded(block))
        return self.result_types

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return evaluate_block(self.blocks[0 if operands[0] else 1], environment, ())


class Loop(_Control):
    """proceed, carried... -> carried..., collected...

    Its region takes the carried values, and yields whether to proceed, the next carried values, and rows to collect.
    It runs at most `trips` times. The first symbol that it binds counts the iterations done. A collected result is all
    iterations' rows, one after another, and has a symbol of its own for their number.
    """

    name = "ws.loop"
    trips = Setting[Size]()

    @property
    def body(self) -> Block:
        return self.blocks[0]

    def infer(self) -> Sequence[Attribute]:
        self.check_blocks(1)
        carried, given = self.body.args, yielded(self.body)
        require(self.operands and self.binds and len(given) == 1 + len(self.results), "it yields each result")
        require(tuple(self.body.arg_types) == tuple(self.result_types[: len(carried)]), "it returns what it carries")
        for proceed, *values in self.operands, given[: 1 + len(carried)]:
            _check_condition(proceed)
            self.assignments(carried, values)
        for result, rows in zip(self.results[len(carried) :], given[1 + len(carried) :], strict=True):
            require(shape_of(result) and symbol_name(shape_of(result)[0]) in self.binds, "it counts what it collects")
            require(len(self.assignments([result], [rows])) == 1, "collected rows keep their shape")
        return self.result_types

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        proceed, *carried = operands
        collected = [
            [np.empty(environment.shape((0, *shape_of(x)[1:])), environment.numpy(element_of(x)))]
            for x in self.results[len(carried) :]
        ]
        done, trips = 0, environment.size(self.trips)
        while proceed and done < trips:
            environment.symbols[self.binds[0]] = done
            bind_sizes(self.binds, self.body.args, carried, environment)
            proceed, *given = evaluate_block(self.body, environment, carried)
            carried = given[: len(carried)]
            for pieces, rows in zip(collected, given[len(carried) :], strict=True):
                pieces.append(rows)
            done += 1
        environment.symbols[self.binds[0]] = done
        return [*carried, *map(np.concatenate, collected)]
