"""The builder as users' ops and patterns see it. Its other methods stay free to change."""

from woodstar.compiler.builder import Builder

# docs/ranking.md lists these.
METHODS = (
    *("constant", "zeros", "full", "arange", "cast", "shape", "size"),
    *("abs", "sign", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "sigmoid", "relu"),
    *("floor", "ceil", "round", "minimum", "maximum", "clip", "matmul", "einsum"),
    *("equal", "not_equal", "isnan", "isinf", "where"),
    *("reshape", "transpose", "moveaxis", "expand_dims", "squeeze", "broadcast_to", "concat", "stack", "split"),
    *("tile", "flip", "pad"),
    *("sum", "prod", "mean", "min", "max", "any", "all", "argmin", "argmax", "cumsum", "softmax"),
    *("sort", "argsort", "searchsorted", "top_k"),
    *("take", "take_along_axis", "repeat", "compress", "one_hot", "gather_nd", "scatter_nd"),
    *("segment", "unique", "fill_empty_rows", "partition", "stitch"),
    *("cond", "loop", "check"),
)


class PublicBuilder:
    def __init__(self, builder: Builder) -> None:
        vars(self).update({name: getattr(builder, name) for name in METHODS})
