"""Cases for the ops on dense tensors of numbers."""

import inspect

import numpy as np
import tensorflow as tf
from recording import each, floats, frozen, integers

raw = tf.raw_ops
ODD = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -1, 1, 7, -30, 30, np.inf, -np.inf, np.nan]


def apply(names, *inputs, **attributes):
    """Each op on the same inputs, whatever it calls them."""
    results = {}
    for name in names.split():
        parameters = inspect.signature(getattr(raw, name)).parameters
        results[name] = getattr(raw, name)(**dict(zip(parameters, inputs, strict=False)), **attributes)
    return results


def named(prefix, results):
    return {f"{prefix}_{name}": value for name, value in results.items()}


def weights(*shape):
    return np.random.default_rng(0).integers(-8, 9, shape).astype(np.float32) / 16


@frozen(x=floats("b", 6), positive=floats("b", 6, low=1.25, high=4))
def unary(x, positive):
    anywhere = "Neg Abs Sign Square Exp Expm1 Sin Cos Atan Sinh Cosh Tanh Asinh Erf Erfc Floor Ceil Round Rint"
    return (
        apply(f"{anywhere} Sigmoid Softplus Softsign Relu Relu6 Elu Selu LeakyRelu L2Loss Softmax LogSoftmax", x)
        | apply("Reciprocal Inv Sqrt Rsqrt Log Log1p Acosh Lgamma", positive)
        | apply("Asin Acos Atanh Tan", x / 3)
        | {"leaky": tf.nn.leaky_relu(x, 1.5), "gelu": tf.nn.gelu(x), "silu": tf.nn.silu(x)}
    )


@frozen(x=each(ODD, tf.float32))
def special_values(x):
    unary = "IsNan IsInf IsFinite Sign Round Floor Sigmoid Softplus Tanh Relu Relu6 Elu Selu Sqrt Log Log1p Reciprocal"
    binary = "Minimum Maximum DivNoNan MulNoNan Xdivy Xlogy Xlog1py Less GreaterEqual Equal NotEqual"
    buckets = raw.Bucketize(input=x, boundaries=[-1, 0, 0.5, 7])
    return apply(unary, x) | apply(binary, x[:, None], x) | {"buckets": buckets, "truth": tf.cast(x, tf.bool)}


@frozen(x=floats("b", 1, 3), y=floats("t", 3, low=0.5), bad=[{"x": [[[np.inf, 0, 0]]]}])
def binary(x, y):
    arithmetic = "Add AddV2 Sub Mul RealDiv Div FloorDiv FloorMod Mod TruncateMod TruncateDiv SquaredDifference Atan2"
    return (
        apply(f"{arithmetic} Less LessEqual Greater GreaterEqual", x, y)
        | apply("LogicalAnd LogicalOr", x > 0, y > 1)
        | apply("CheckNumerics CheckNumericsV2", x, message="x")
        | apply("AddN", [x, x * x, x])
        | {"Pow": y**x, "not": ~(x > 0), "near": raw.ApproximateEqual(x=x, y=x * x, tolerance=0.3)}
        | {"clip": raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=0.5), "where": tf.where(x > 0, x, y)}
        | {"rows": raw.Select(condition=y[:, 0] > 1, x=y, y=-y), "bits": tf.bitcast(x, tf.int32)}
        | {"unlike": raw.NotEqual(x=x, y=[1.0, 2.0], incompatible_shape_error=False)}
    )


@frozen(
    x=each([1099511627783, 16777217, -7, 0, 9007199254740993, -(2**62)], tf.int64),
    y=integers("t", low=1, high=1001),
    bad=[{"y": [0]}],
)
def integer_arithmetic(x, y):
    x, y, small = x[:, None], tf.concat([y, -y], 0), tf.cast(y, tf.int32)
    return (
        apply("Div FloorDiv FloorMod Mod TruncateMod TruncateDiv Mul BitwiseAnd BitwiseOr BitwiseXor Maximum", x, y)
        | apply("LeftShift RightShift", x, y // 9)
        | apply("Invert Sign Abs Neg", x)
        | {f"to_{dtype}": tf.cast(x, dtype) for dtype in ("int32", "uint8", "int16", "uint64", "float64", "bool")}
        | {"Pow": small ** (small % 3), "cut": tf.cast(tf.cast(y, tf.float32) / 7, tf.int32)}
        | {"buckets": raw.Bucketize(input=x, boundaries=[0, 16777216, 16777218])}
    )


@frozen(x=floats("b", "t", 3), ids=integers("b", 4, low=-9, high=9, dtype=tf.int32))
def reductions(x, ids):
    return (
        apply("Sum Prod Max Min Mean EuclideanNorm Cumsum Cumprod ArgMax ArgMin", x, 1)
        | named("outer", apply("Sum Max Min", x, [0, -1], keep_dims=True))
        | named("back", apply("Cumsum Cumprod", x, -1, exclusive=True, reverse=True))
        | named("ids", apply("Sum Mean Max ArgMax Cumsum", ids, 1) | apply("Any All", ids > 0, 1))
        | {"nothing": tf.reduce_sum(x, []), "all": tf.reduce_sum(x), "logsumexp": tf.reduce_logsumexp(x, 1)}
        | {"moments": tf.nn.moments(x, [1]), "narrow": tf.argmax(x, 2, tf.int32), "unit": tf.nn.l2_normalize(x, -1)}
        | apply("CumulativeLogsumexp", x, 1)
        | {"scan_back": tf.math.cumulative_logsumexp(x, -1, exclusive=True, reverse=True)}
    )


@frozen(x=floats("b", 3), ids=integers("b", high=6), bad=[{"ids": [6]}])
def segments(x, ids):
    ordered, rows = tf.sort(ids), tf.range(tf.size(ids))[::-1]
    sparse = ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"]
    return (
        apply("SegmentSum SegmentMean SegmentProd SegmentMin SegmentMax", x, ordered)
        | apply("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax", x, ids - 1, 5)
        | apply(" ".join(sparse), x, rows, ordered)
        | apply(" ".join(f"{name}WithNumSegments" for name in sparse), x, rows, ordered, 7)
    )


@frozen(ids=integers("b", "t", high=7, dtype=tf.int32), x=floats("b", "t"), bad=[{"ids": [[1, -1, 2]]}])
def bins(ids, x):
    none = tf.zeros([0])
    return (
        apply("Bincount DenseBincount", ids, 5, x)
        | {"binary": raw.DenseBincount(input=ids, size=5, weights=none, binary_output=True)}
        | {"flat": raw.DenseBincount(input=tf.reshape(ids, [-1]), size=9, weights=none)}
        | {"histogram": tf.histogram_fixed_width(x, [-1.0, 1.5], 4)}
    )


@frozen(x=floats("b", "t", 4))
def shapes(x):
    b, t = tf.shape(x)[0], tf.shape(x)[1]
    return (
        apply("Rank Shape Size ZerosLike OnesLike Snapshot StopGradient PreventGradient DeepCopy GuaranteeConst", x)
        | apply("ShapeN IdentityN", [x, x[:, 0]])
        | apply("Transpose ConjugateTranspose", x, [2, 0, 1])
        | apply("Pad", x, [[0, 1], [2, 0], [1, 1]])
        | {"wide": tf.shape(x, tf.int64), "flat": tf.reshape(x, [-1, 2]), "merged": tf.reshape(x, [b, t * 4])}
        | {"expanded": tf.expand_dims(x, -2), "squeezed": tf.squeeze(x[:, :1], 1), "stack": tf.stack([x, -x], -1)}
        | {"concat": tf.concat([x, x[:, 1:]], 1), "old_concat": raw.Concat(concat_dim=2, values=[x, x])}
        | {"unstack": tf.unstack(x, axis=2), "split": tf.split(x, 2, 2), "uneven": tf.split(x, [1, -1], 1)}
        | {"tile": tf.tile(x, [2, 1, t]), "broadcast": tf.broadcast_to(x[:, :1], [2, b, t, 4])}
        | {"common": tf.broadcast_dynamic_shape(tf.shape(x), [3, 1, 1, 1]), "fill": tf.fill([t, 2], 7)}
        | {"range": tf.range(t, -3, -2), "steps": tf.range(0.5, tf.cast(t, tf.float32), 0.75)}
        | {
            "linspace": raw.LinSpace(start=1.0, stop=2.0, num=t),
            "empty": raw.Empty(shape=[b, 2], dtype=tf.int32, init=True),
        }
        | {"padded": tf.pad(x, [[0, 0], [0, 6 - t], [0, 0]], constant_values=3), "reverse": tf.reverse(x, [1, -1])}
        | {"roll": tf.roll(x, [7, -1], [1, 2]), "ensured": tf.ensure_shape(x, [None, None, 4])}
        | {"inverse": tf.math.invert_permutation(tf.roll(tf.range(t), 2, 0)), "repeat": tf.repeat(x, 2, 1)}
    )


@frozen(x=floats("b", "t", 4), at=integers(low=-3, high=3, dtype=tf.int32), bad=[{"at": 3}])
def slices(x, at):
    subscripts = np.s_[
        1:,
        ::-1,
        ...,
        np.s_[:, -1],
        np.s_[..., None, 1:3],
        np.s_[:, 4:0:-2, -9:9],
        np.s_[:, 3:1],
        np.s_[None, :, 0, ::3],
    ]
    computed = np.s_[:, at], np.s_[:, at:], np.s_[:, :at], np.s_[:, at::-1], np.s_[..., at : at + 2]
    rest = tf.abs(at) - 3
    return {f"x{i}": x[subscript] for i, subscript in enumerate((*subscripts, *computed))} | {
        "slice": tf.slice(x, [0, 1, 1], [-1, 2, -1]),
        "computed": tf.slice(x, [0, tf.abs(at), 0], [-1, -1, -rest]),
        "to_the_end": tf.slice(x, [0, 1, 0], [-1, tf.maximum(rest, -1), 4]),
        "updated": raw.TensorStridedSliceUpdate(
            input=x, begin=[0, 1], end=[0, 3], strides=[1, 1], value=-x[:, :2], begin_mask=1, end_mask=1
        ),
    }


@frozen(x=floats("b", "t", 2), ids=integers("b", 2, high=3), bad=[{"ids": [[0, 3]]}, {"ids": [[-1, 0]]}])
def indexing(x, ids):
    table, pairs = weights(3, 3, 2), tf.stack([tf.range(tf.shape(ids, tf.int64)[0]), ids[:, 0]], 1)
    scatters = "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax"
    return (
        apply("Gather GatherNd", table, ids)
        | apply(scatters, x, pairs, x[:, 0])
        | {"axis": tf.gather(x, [[2, 0]], axis=1), "batched": tf.gather(x, ids, batch_dims=1)}
        | {"later": tf.gather(x, ids % 2, axis=2, batch_dims=1), "pairs": tf.gather_nd(x, pairs)}
        | {"scatter": tf.scatter_nd(ids, x[:, 0], [3, 3, 2]), "where": tf.where(x > 0)}
        | {"mask": tf.boolean_mask(x, x[..., 0] > 0), "lengths": tf.sequence_mask(ids[:, 0])}
        | {"hot": tf.one_hot(ids - 1, 3), "cold": tf.one_hot(ids, 2, 5, -1, axis=1)}
        | {"reversed": tf.reverse_sequence(x, ids[:, 0], 1, 0)}
    )


@frozen(x=floats("t", 4), ids=integers("t", high=6))
def never_empty(x, ids):
    """TensorFlow refuses these for an empty batch."""
    padded = {mode: tf.pad(x, [[2, 1], [0, 3]], mode) for mode in ("REFLECT", "SYMMETRIC")}
    padded["parallel"] = tf.parallel_stack([x[0], x[1]])
    return padded | {"unravel": tf.unravel_index(ids, [3, 2]), "reverse": raw.Reverse(tensor=x, dims=[False, True])}


@frozen(x=floats("b", "t"), ids=integers("b", "t", high=3, dtype=tf.int32))
def ordering(x, ids):
    flat, places = tf.reshape(ids, [-1]), tf.range(tf.size(ids))
    parts = tf.dynamic_partition(places, flat, 3), tf.dynamic_partition(x, ids, 3)
    return (
        apply("Unique UniqueWithCounts", flat)
        | apply("UniqueV2 UniqueWithCountsV2", flat, [0], out_idx=tf.int64)
        | apply("DynamicStitch ParallelDynamicStitch", *parts)
        | apply("LowerBound UpperBound", tf.sort(x), x[:, ::-1])
        | {"parts": parts[1], "difference": raw.ListDiff(x=flat, y=[1, 7]), "top": tf.math.top_k(x, 3)}
        | {"top_ids": tf.math.top_k(ids, tf.shape(ids)[1] - 1), "order": tf.argsort(x, stable=True)}
        | {"nth": raw.NthElement(input=x, n=1, reverse=True), "in_top": tf.math.in_top_k(ids[:, 0], x, 2)}
    )


@frozen(x=floats("b", "t", 4), labels=integers("b", high=4), bad=[{"labels": [4]}])
def products(x, labels):
    first = x[:, 0]
    return (
        apply("BatchMatMul BatchMatMulV2", x, x, adj_y=True)
        | {"typed": raw.BatchMatMulV3(x=x, y=x, Tout=tf.float32, adj_x=True), "shared": x @ weights(4, 3)}
        | {"flipped": tf.matmul(weights(4, 2), first, True, True), "large": first @ weights(4, 70)}
        | {"heads": tf.einsum("btd,dhk->bhtk", x, weights(4, 2, 3)), "outer": tf.einsum("...i,...j->...ij", x, x)}
        | {"tensordot": tf.tensordot(x, weights(4, 2), 1), "bias": tf.nn.bias_add(x, weights(4))}
        | {"old_bias": raw.BiasAddV1(value=x, bias=weights(4)), "cross": tf.linalg.cross(first[:, :3], first[:, 1:])}
        | {"many_zeros": raw.SparseMatMul(a=first, b=weights(3, 4), transpose_b=True, a_is_sparse=True)}
        | {"by_channel": tf.nn.bias_add(tf.transpose(x, [0, 2, 1]), weights(4), "NCHW")}
        | apply("SoftmaxCrossEntropyWithLogits", first, tf.nn.softmax(x[:, 1]))
        | apply("SparseSoftmaxCrossEntropyWithLogits", first, labels)
    )


@frozen(x=floats("b", "t", 4))
def diagonals(x):
    row, main = x[:, 0], (0, -1, -1, 2.0)
    return (
        apply("MatrixDiag", row)
        | apply("MatrixDiagV2 MatrixDiagV3", row, *main)
        | apply("MatrixDiagPart", x)
        | apply("MatrixDiagPartV2 MatrixDiagPartV3", x, 0, 0.0)
        | apply("MatrixSetDiag", x, -tf.linalg.diag_part(x))
        | apply("MatrixSetDiagV2 MatrixSetDiagV3", x, -tf.linalg.diag_part(x), 0)
        | {"lower": tf.linalg.band_part(x, -1, 0), "band": tf.linalg.band_part(x, 1, 2), "eye": tf.eye(tf.shape(x)[1])}
        | {f"made{k % 3}": tf.linalg.diag(row, k=k) for k in (-2, 2)}
        | {f"read{k % 3}": tf.linalg.diag_part(x, k=k) for k in (-1, 1)}
        | {f"set{k % 3}": tf.linalg.set_diag(x, -tf.linalg.diag_part(x, k=k), k=k) for k in (-1, 1)}
        | {"diag": raw.Diag(diagonal=row[:, 0]), "part": raw.DiagPart(input=row @ tf.transpose(row))}
    )


@frozen(x=floats("b", "t", 5, 2))
def windows(x):
    kernel, statistics = weights(2, 3, 2, 4), (weights(2), weights(2) + 1, weights(2) / 2, weights(2) + 2)
    norms = apply("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", x, *statistics, is_training=False)
    return {name: result.y for name, result in norms.items()} | {
        "training": raw.FusedBatchNormV3(x=x, scale=weights(2), offset=weights(2), mean=[], variance=[]).y,
        "valid": tf.nn.conv2d(x, kernel, 1, "VALID"),
        "same": tf.nn.conv2d(x, kernel, 2, "SAME"),
        "explicit": tf.nn.conv2d(x, kernel, 1, [[0, 0], [2, 0], [1, 1], [0, 0]], dilations=2),
        "grouped": tf.nn.conv2d(x, weights(2, 2, 1, 6), 1, "SAME"),
        "depthwise": tf.nn.depthwise_conv2d(x, kernel, [1, 1, 1, 1], "SAME"),
        "dilated": tf.nn.convolution(x[:, :, 0], weights(2, 2, 3), padding="SAME", dilations=2),
        "max": tf.nn.max_pool2d(x, [2, 3], 2, "SAME"),
        "max_by_inputs": raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 1, 2, 1], padding="VALID"),
        "to_space": tf.nn.depth_to_space(tf.concat([x, -x, x * x, x + 1], 3), 2),
        "to_depth": tf.nn.space_to_depth(tf.tile(x[:, :, :4], [1, 2, 1, 1]), 2),
        "average": tf.nn.avg_pool2d(x, [2, 3], [1, 2], "SAME"),
        "patches": tf.image.extract_patches(x, [1, 2, 2, 1], [1, 1, 2, 1], [1, 1, 1, 1], "SAME"),
        "local": tf.nn.local_response_normalization(tf.tile(x, [1, 1, 1, 3]), 2, 1.5, 0.5, 0.75),
    }
