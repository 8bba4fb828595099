"""The dialect as a whole, and its text form. `str(module)` prints; `parse` reads that back."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Dialect
from xdsl.parser import Parser

from woodstar.compiler.ir import (
    attend,
    bags,
    checks,
    composites,
    control,
    core,
    dots,
    encoding,
    features,
    hashes,
    linear,
    numerals,
    ordering,
    recurrences,
    scalar,
    settings,
    sparse,
    strings,
    tables,
    types,
    views,
)
from woodstar.compiler.ir.op import Yield

WS = Dialect(
    "ws",
    [
        *(core.Entry, Yield, scalar.Literal),
        *scalar.SCALAR_OPS.values(),
        *(core.Weight, core.Constant, core.Map, core.Reduce, core.TopK, core.Gather, core.Reshape),
        *(views.Slice, views.Transpose, views.Broadcast, views.Concat, views.Bitcast, views.Iota),
        *(ordering.Scan, ordering.Argsort, ordering.Search),
        *(sparse.Scatter, sparse.Segment, sparse.Unique, sparse.Nonzero),
        *(sparse.FillEmptyRows, sparse.Partition, sparse.Stitch, bags.Bags),
        *(checks.Sizes, checks.ReadSize, checks.NameSize, checks.Check, checks.Require),
        *(hashes.Hash, tables.IndexKeys, tables.FindKeys, tables.ReadStrings),
        *(strings.StringLength, strings.Substring, strings.Strip, strings.Translate),
        *(strings.SplitStrings, strings.JoinStrings, numerals.FormatNumbers, numerals.ParseNumbers),
        *(features.FindFeatures, features.SparseFeature, features.DenseFeature, features.Cross),
        *(control.If, control.Loop),
        *(encoding.LayerNorm, encoding.Hadamard, encoding.SegmentAttention),
        *(dots.Dot, dots.GroupedDot, dots.FusedDot, dots.MatMul, linear.Linear, attend.Attend),
        *(composites.RmsNorm, composites.Softmax, composites.WeightedSum, composites.Rope, composites.Attention),
        *(composites.Choose, composites.GroupedTopK, composites.IsLong, composites.Recall),
        *(recurrences.Convolve, recurrences.DeltaRule),
    ],
    [
        *(types.TensorType, types.StringType, types.CacheType, types.StateType, types.OffsetsType),
        *(settings.SizeAttr, settings.TextAttr, settings.ArrayAttr),
    ],
)


def parse(text: str) -> ModuleOp:
    """Result types that follow from the operands may be left out."""
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(WS)
    module = Parser(context, text).parse_module()
    module.verify()
    return module
