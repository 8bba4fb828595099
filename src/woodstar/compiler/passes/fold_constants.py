"""Compute now what depends on constants alone. Weights are not constants: a plan outlives their values.

Only exact ops fold. NumPy's cosine or its order of summing would differ from the kernels' in the last bit, and then
this pass would change the results.
"""

from typing import NoReturn

import numpy as np
from xdsl.rewriter import Rewriter

from woodstar.compiler.ir.core import Constant, Entry
from woodstar.compiler.ir.evaluator import evaluate_op
from woodstar.compiler.ir.op import Environment, producer


def _no_weights(name: str) -> NoReturn:
    raise AssertionError(f"folding read the weight {name}")


def fold_constants(entry: Entry) -> None:
    environment = Environment(np.float32, {}, _no_weights)
    for op in entry.ops:
        values = [constant.value for x in op.operands if (constant := producer(x, Constant))]
        if len(values) == len(op.operands) and op.exact:
            folded = [Constant(value=value) for value in evaluate_op(op, environment, values)]
            Rewriter.replace_op(op, folded, [constant.result for constant in folded])
