"""Compute now what depends on constants alone. Weights are not constants: a plan outlives their values.

Only exact ops fold. NumPy's cosine or its order of summing would differ from the kernels' in the last bit, and then
this pass would change the results.
"""

from xdsl.rewriter import Rewriter

from woodstar.compiler.ir.core import Constant, Entry, nested_ops
from woodstar.compiler.ir.interpreter import fold
from woodstar.compiler.ir.op import producer


def fold_constants(entry: Entry) -> None:
    for op in nested_ops(entry.block):
        constants = [constant for x in op.operands if (constant := producer(x, Constant))]
        can_fold = len(constants) == len(op.operands) and op.exact and not op.binds
        if can_fold and (folded := fold(op, [constant.value for constant in constants])):
            made = [Constant(value=value) for value in folded.arrays]
            Rewriter.replace_op(op, made, [constant.result for constant in made])
