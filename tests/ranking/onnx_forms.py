"""Graphs whose sizes change with the request, and ops for which ONNX has no case with tensors in and out."""

from dataclasses import dataclass, field

import numpy as np

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@dataclass
class Form:
    """Without `requests`, the inputs are random. `least` is the smallest that a named size can be."""

    text: str
    weights: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    least: int = 0
    opset: int = 20


WORDS = [{"x": np.array(words, object)} for words in (["b", "", "a b", "é", "a"], ["  a  b c ", "a,,b", "a "], ["a"])]

FORMS = {
    "shape arithmetic": Form("""(float[n, m, 4] x) => (float[?, ?] y, int64 size)
        <int64[1] one = {1}, int64[1] four = {4}> {
        n = Shape<end = 1>(x)  m = Shape<start = 1, end = 2>(x)  width = Mul(m, four)
        shape = Concat<axis = 0>(n, width)  y = Reshape<allowzero = 1>(x, shape)  size = Size(y) }"""),
    "reshape keeps and infers": Form(
        "(float[n, 2, 3] x) => (float[?, ?] y) <int64[2] s = {0, -1}> { y = Reshape(x, s) }", least=1
    ),
    "broadcast of two free sizes": Form("(float[n, 1] x, float[m] z) => (float[n, m] y) { y = Sub(x, z) }"),
    "means of any length": Form(
        """(float[n, m] x, int64[n, m] i) => (float[n, 1] y, int64[n, 1] j) <int64[1] last = {-1}> {
        y = ReduceMean(x, last)  j = ReduceMean(i, last) }"""
    ),
    "slices from the end": Form(
        """(float[n, m] x) => (float[?, ?] y, float[?, ?] z)
        <int64[2] a = {-2, -3}, int64[2] b = {100, -100}, int64[2] axes = {0, 1}, int64[2] steps = {1, -2},
         int64[2] c = {1, 0}, int64[2] d = {-1, 2}> { y = Slice(x, a, b, axes, steps)  z = Slice(x, c, d) }"""
    ),
    "a size from the data": Form(
        """(float[n] x) => (float[?] kept, int64[?] places) <float zero = {0}, int64 a = {0}, int64 b = {1}> {
        positive = Greater(x, zero)  kept = Compress(x, positive)  count = Size(kept)  places = Range(a, count, b) }"""
    ),
    "masked attention": Form(
        """(float[n, m, 4] x, int64[n] length) => (float[n, m, 4] y) <int64 a = {0}, int64 b = {1}, float low = {-1e9},
        int64[2] axes = {1, 2}> { keys = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(x, keys)  shape = Shape(x)
        m = Gather(shape, b)  steps = Range(a, m, b)  ends = Unsqueeze(length, axes)  live = Less(steps, ends)
        masked = Where(live, scores, low)  weights = Softmax(masked)  y = MatMul(weights, x) }"""
    ),
    "a dense layer with a batch norm": Form(
        """(float[n, 40] x) => (float[n, 33] y) { h = Gemm<transB = 1>(x, w, b)
        z = BatchNormalization(h, gain, b, mean, variance)  y = Relu(z) }""",
        {
            "w": normal(33, 40) / 9,
            "b": normal(33),
            "gain": normal(33),
            "mean": normal(33),
            "variance": normal(33) ** 2 + 1,
        },
    ),
    "recurrence over lengths": Form(
        """(float[m, n, 3] x, int32[n] length) => (float[m, 2, n, 5] y, float[2, n, 5] last) {
        y, last = GRU<direction = "bidirectional", hidden_size = 5, linear_before_reset = 1>(x, w, r, b, length) }""",
        {"w": normal(2, 15, 3), "r": normal(2, 15, 5) / 2, "b": normal(2, 30)},
        [{"x": normal(4, 3, 3), "length": np.int32([4, 1, 2])}, {"x": normal(1, 1, 3), "length": np.int32([1])}],
    ),
    "branches of two shapes": Form(
        """(float[n] x) => (float[?] y) <float zero = {0}> {
        total = ReduceSum<keepdims = 0>(x)  up = Greater(total, zero)
        y = If(up) <then_branch = a () => (float[?] twice) { twice = Concat<axis = 0>(x, x) },
                    else_branch = b () => (float[?] less) { less = Neg(x) }> }"""
    ),
    "a branch that no size can take": Form(
        """(float[n, 8] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}> {
        count = Size(x)  places = com.microsoft.Range(zero, count)  single = Equal(count, one)
        y = If(single) <then_branch = a () => (int64 only) { only = Squeeze(places, first) },
                        else_branch = b () => (int64[?] all) { all = Identity(places) }> }"""
    ),
    "a loop that the data ends": Form(
        """(float[n] x) => (float[?] y, float[?] sums) <float limit = {20}, int64 most = {6}, bool go = {1}> {
        y, sums = Loop(most, go, x) <body = b (int64 i, bool c, float[?] old) => (bool more, float[?] new, float sum) {
            size = Abs(old)  new = Concat<axis = 0>(size, x)  sum = ReduceSum<keepdims = 0>(new)
            more = Less(sum, limit) }> }"""
    ),
    "a loop that fills a sequence": Form(
        """(float[n, 3] x) => (float[?, 3] y, int64 count) <int64 first = {0}, bool go = {1}> {
        shape = Shape(x)  n = Gather(shape, first)  none = SequenceEmpty()
        rows = Loop(n, go, none) <body = b (int64 i, bool c, seq(float[3]) old) => (bool more, seq(float[3]) new) {
            row = Gather(x, i)  big = Exp(row)  new = SequenceInsert(old, big)  more = Identity(c) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)  count = SequenceLength(rows) }""",
        least=1,
    ),
    "a sequence of fixed length": Form(
        """(float[n, 4] x) => (float[n, ?] y, float[n, ?] last) <int64 two = {2}, int64 end = {-1}, int64 one = {1}> {
        halves = SplitToSequence<axis = 1>(x, two)  more = SequenceInsert(halves, x, one)  fewer = SequenceErase(more)
        y = ConcatFromSequence<axis = 1>(fewer)  both = SequenceConstruct(x, y)  last = SequenceAt(both, end) }"""
    ),
    "a function with an attribute": Form("""(float[n] x) => (float[n] y, float[n] z) {
        y = shop.Leak<slope = 0.5>(x)  z = shop.Leak(y) }
        <domain: "shop", opset_import: ["": 20]> Leak <slope: float = 0.25> (a) => (b) {
            b = LeakyRelu<alpha: float = @slope>(a) }"""),
    "softmax of opset 11": Form("(float[n, 2, 3] x) => (float[n, 2, 3] y) { y = Softmax(x) }", opset=11),
    "pooled convolution": Form(
        """(float[n, 2, m] x) => (float[n, 3, ?] y, float[n, 3, 1] norm) { h = Conv<pads = [1, 1]>(x, w)
        y = AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>(h)
        norm = GlobalLpPool(h) }""",
        {"w": normal(3, 2, 3) / 2},
        least=2,
        opset=19,
    ),
    "a quantized table": Form(
        "(int64[n] ids) => (float[n, 4] y) { codes = Gather(table, ids)  y = DequantizeLinear(codes, scale, zero) }",
        {"table": RNG.integers(0, 256, (20_000, 4), np.uint8), "scale": np.float32(0.01), "zero": np.uint8(128)},
    ),
    "a table of halves": Form(
        "(int64[n] ids) => (float[n, 8] y) { rows = Gather(table, ids)  y = Cast<to = 1>(rows) }",
        {"table": normal(100, 8).astype(np.float16)},
    ),
    "prepared numbers": Form(
        """(float[n, 2] x) => (float[n, 2] y) { known = ai.onnx.ml.Imputer<imputed_value_floats = [1.0, 2.0],
        replaced_value_float = -1.0>(x)  y = ai.onnx.ml.Scaler<offset = [1.0, 0.5], scale = [2.0, 3.0]>(known) }""",
        requests=[{"x": np.float32([[-1, 4], [3, -1]])}],
    ),
    "rows scaled by their norms": Form(
        """(float[n, 2] x) => (float[n, 2] top, float[n, 2] one, float[n, 2] two) { top = ai.onnx.ml.Normalizer<norm
        = "MAX">(x)  one = ai.onnx.ml.Normalizer<norm = "L1">(x)  two = ai.onnx.ml.Normalizer<norm = "L2">(x) }""",
        requests=[{"x": np.float32([[-5, 4], [0, 0], [-3, -1]])}],
    ),
    "categories": Form(
        """(string[n] x) => (int64[n] id, string[n] name, float[n, 2] hot) {
        id = ai.onnx.ml.CategoryMapper<cats_strings = ["a", "é", ""], cats_int64s = [7, 8, 9], default_int64 = -5>(x)
        name = ai.onnx.ml.CategoryMapper<cats_strings = ["p", "q"], cats_int64s = [7, 9], default_string = "?">(id)
        hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["b", "a"]>(x) }""",
        requests=WORDS,
    ),
    "float keys": Form(
        """(float[n] x) => (int64[n] y) {
        y = ai.onnx.ml.LabelEncoder<keys_floats = [0.0, 1.5], values_int64s = [4, 5]>(x) }""",
        requests=[{"x": np.float32([1.5, -0.0, np.nan, 2])}],
    ),
    "cut and joined strings": Form(
        """(string[n] x) => (string[n, ?] words, int64[n] count, string[n] text, int64[n] again) {
        words, count = StringSplit(x)  digits = Cast<to = 8>(count)  text = StringConcat(x, digits)
        again = Cast<to = 7>(digits) }""",
        requests=WORDS,
    ),
}
