"""The calls for strings, hashes, tables and tf.Example.

Each kernel has its op's name, operands and results, so only the parameters are chosen here.
"""

from collections.abc import Callable, Sequence
from typing import Any

from woodstar.compiler.ir.features import LIST_FIELDS, Cross, DenseFeature, FindFeatures, SparseFeature
from woodstar.compiler.ir.hashes import KINDS, Hash
from woodstar.compiler.ir.numerals import FormatNumbers, ParseNumbers
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import Size
from woodstar.compiler.ir.strings import SPLITS, JoinStrings, SplitStrings, StringLength, Strip, Substring, Translate
from woodstar.compiler.ir.tables import FindKeys, IndexKeys, ReadStrings
from woodstar.compiler.lowering.buffers import Buffers
from woodstar.compiler.lowering.dispatch import lower_op, plain_call
from woodstar.runtime.plan import Call

_PARAMETERS: dict[type[Op], Callable[[Any], Sequence[Size]]] = {
    Hash: lambda op: (KINDS.index(op.kind), op.buckets, *op.key),
    StringLength: lambda op: (op.characters,),
    Substring: lambda op: (op.characters,),
    SplitStrings: lambda op: (SPLITS.index(op.at), op.most),
    FormatNumbers: lambda op: (ord(op.style), ord(op.flag or "\0"), op.width, op.precision),
    FindFeatures: lambda op: (op.field, op.dense),
    SparseFeature: lambda op: (op.row, LIST_FIELDS[op.element], op.steps),
    DenseFeature: lambda op: (op.row, LIST_FIELDS[op.element]),
    Cross: lambda op: (op.rows,),
    **dict.fromkeys((IndexKeys, FindKeys, ReadStrings, Strip, Translate, JoinStrings, ParseNumbers), lambda _: ()),
}


def _call(op: Op, buffers: Buffers) -> Call:
    return plain_call(op.name.removeprefix("ws."), op, buffers, *_PARAMETERS[type(op)](op))


for kind in _PARAMETERS:
    lower_op.register(kind, _call)
