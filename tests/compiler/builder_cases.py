"""Calls of the builder, each with NumPy's or a hand-worked answer.

A case is a function of the builder and some tensors, and those tensors' arrays. Without a function for the answer,
the same function is given NumPy for the builder.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    build: Callable
    arrays: tuple
    answer: Callable | None
    fixed_shapes: bool


CASES = {}


def case(name, build, *arrays, answer=None, fixed_shapes=False):
    assert name not in CASES
    meaning = answer if answer is None or callable(answer) else lambda *_: answer
    CASES[name] = Case(build, tuple(map(np.asarray, arrays)), meaning, fixed_shapes)


def normal(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape), dtype)


def whole(*shape, low=-9, high=9, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def texts(*items):
    return np.array(items, object)


def each(function):
    return lambda x: np.vectorize(function)(x.astype(np.float64)).astype(x.dtype)


X, CUBE, EMPTY = normal(4, 6), normal(3, 4, 5), normal(0, 6)
ODD = np.float32([0, -0.0, 0.5, 1.5, 2.5, -2.5, 1e30, np.inf, -np.inf, np.nan])
WORDS = texts(b"k", b"k\0", b"", b"k\0z", b"k", "é".encode())
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]

for dtype in np.float32, np.float64:
    values = np.concatenate([ODD[[0, 1, 2, 3, 4, 5, 7, 8, 9]], normal(20)]).astype(dtype)
    for name in """negative abs sign square reciprocal sqrt exp expm1 log log1p sin cos tan arcsin arccos arctan sinh
            cosh tanh arcsinh arccosh arctanh floor ceil round trunc isnan isinf isfinite""".split():  # noqa: SIM905
        case(f"{name}-{dtype.__name__}", lambda b, x, name=name: getattr(b, name)(x), values)
    for name in "add subtract multiply divide mod fmod power minimum maximum arctan2 equal less_equal greater".split():  # noqa: SIM905
        case(f"{name}-{dtype.__name__}", lambda b, x, y, name=name: getattr(b, name)(x, y), values[:, None], values)
    for name, meaning in {
        "erf": math.erf,
        "erfc": math.erfc,
        "lgamma": math.lgamma,
        "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
        "silu": lambda x: x / (1 + math.exp(-x)),
        "softplus": lambda x: math.log1p(math.exp(x)),
    }.items():
        wide = 8 * normal(30, dtype=dtype)
        case(f"{name}-{dtype.__name__}", lambda b, x, name=name: getattr(b, name)(x), wide, answer=each(meaning))

for dtype in INTEGERS:
    limits = np.iinfo(dtype)
    values = np.concatenate([np.array([limits.min, limits.max, 1, 7], dtype), np.array([-1, -7, 65]).astype(dtype)])
    names = """add subtract multiply minimum maximum less not_equal bitwise_and bitwise_or bitwise_xor left_shift
        right_shift""".split()  # noqa: SIM905
    case(f"binary-{dtype.__name__}", lambda b, x, n=names: [getattr(b, name)(x[:, None], x) for name in n], values)
    case(f"unary-{dtype.__name__}", lambda b, x: [-x, abs(x), ~x, b.sign(x), x**3], values)
    divisors = values[values != 0]
    case(f"divide-{dtype.__name__}", lambda b, x, y: [x // y, x % y, b.fmod(x, y)], values[:, None], divisors)
    case(f"cast-{dtype.__name__}", lambda b, x: [x.astype(to) for to in (*INTEGERS, "f4", "f8", bool)], values)

case("exact-int64", lambda b, x: x % 1000, [1099511627783, 16777217], answer=np.int64([783, 217]))
case("trunc_divide", lambda b, x: b.trunc_divide(x, -2), [7, -7, 0], answer=np.int64([-3, 3, 0]))
case("negative-power", lambda b, x: x ** (x - 3), [-1, 1, 2, -2], answer=np.int64([1, 1, 0, 0]))
case(
    "saturating-cast",
    lambda b, x: [x.astype(np.int8), x.astype(np.uint64), x.astype(bool)],
    ODD,
    answer=[
        np.int8([0, 0, 0, 1, 2, -2, 127, 127, -128, 0]),
        np.uint64([0, 0, 0, 1, 2, 0, 2**64 - 1, 2**64 - 1, 0, 0]),
        ODD != 0,
    ],
)
case("bitcast", lambda b, x: b.bitcast(x, np.int32) + 1, X, answer=X.view(np.int32) + 1)
case("logic", lambda b, x, y: [b.logical_and(x, y), b.logical_xor(x, y), b.logical_not(x), x | y], X > 0, X > 1)
case("where", lambda b, x, y: b.where(x > 0, x, y), CUBE, normal(4, 1))
case("both-broadcast", lambda b, x, y: x * y + 1, normal(3, 1, 5), normal(1, 4, 1))
case("many-blocks", lambda b, x, y: (x - y).astype(np.int32), 9 * normal(70, 3, 11), normal(70, 1, 11))
case("clip", lambda b, x: b.clip(x, -0.5, 0.25), X)
case("mixed-types", lambda b, x, i: x * i, X, whole(6), answer=lambda x, i: x * i.astype(np.float32))
case("same-text", lambda b, x: b.equal(x[:, None], x), WORDS)
case("text-constant", lambda b, x: b.where(b.equal(x, b""), b"?", x), WORDS, answer=np.where(WORDS == b"", b"?", WORDS))
case("moving-text", lambda b, x: b.concat([b.take(x, [3, 1]), x[::-2], b.tile(x[:2], [2])]), WORDS)

for name in "sum", "prod", "min", "max", "mean":
    axes = [None, 0, -1, (0, 2), (1, 2), ()]
    case(name, lambda b, x, name=name, axes=axes: [getattr(b, name)(x, axis) for axis in axes], CUBE)
case("integer-reductions", lambda b, x: [b.sum(x, 0, keepdims=True), b.max(x, 1), b.prod(x, 1)], whole(5, 7))
case("any-all", lambda b, x: [b.any(x, 0), b.all(x, 1), b.any(x), b.sum(x)], X > -0.5)
case("nan-reductions", lambda b, x: [b.max(x), b.min(x), b.argmax(x, 0), b.argmin(x, 0)], ODD)
case("empty-reductions", lambda b, x: [b.sum(x, 0), b.prod(x, 0), b.sum(x, 1), b.argmax(x, 1), b.all(x > 0)], EMPTY)
case("empty-max", lambda b, x: b.max(x, 0), EMPTY, answer=np.full(6, -np.inf, np.float32))
case("arg", lambda b, x: [b.argmax(x, 1), b.argmin(x, 0, keepdims=True), b.argmax(x, -1)], whole(3, 4, 5, high=-5))
case("scans", lambda b, x: [b.cumsum(x, 1), b.cumprod(x, -1), b.cumsum(x[:0], 0)], CUBE)
case("scan-back", lambda b, x: b.cumsum(x, 0, exclusive=True, reverse=True), [1, 2, 3], answer=np.int64([5, 3, 0]))
for dtype in np.float32, np.float64:
    case(
        f"softmaxes-{dtype.__name__}",
        lambda b, x: [b.softmax(x, 1), b.exp(b.log_softmax(x, 1)), b.logsumexp(x, 1), b.softmax(x[..., :0])],
        CUBE.astype(dtype),
        answer=lambda x: [*[np.exp(x) / np.exp(x).sum(1, keepdims=True)] * 2, np.log(np.exp(x).sum(1)), x[..., :0]],
    )
case("sort", lambda b, x, i: [b.sort(x), b.sort(i, 0)], ODD, whole(40, 3))
case("argsort", lambda b, x: b.argsort(x, 0), whole(99, 2), answer=lambda x: np.argsort(x, 0, kind="stable"))
for dtype in np.float32, np.int32:
    case(
        f"top_k-{dtype.__name__}",
        lambda b, x, k: [*b.top_k(x, 3), *b.top_k(x, k, largest=False)],
        np.array([[1, 5, 2, 5, 2]], dtype),
        2,
        answer=[np.array([[5, 5, 2]], dtype), np.int64([[1, 3, 2]]), np.array([[1, 2]], dtype), np.int64([[0, 2]])],
    )
case("search", lambda b, x: [b.searchsorted(np.float32([-1, 0, 0, 1.5]), x, side) for side in ("left", "right")], ODD)
case("search-rows", lambda b, s, x: b.searchsorted(s, x), [[1, 5], [0, 2]], [[3], [3]], answer=np.int64([[1], [2]]))

case("reshape", lambda b, x: [x.reshape(-1, 2), x.reshape(x.shape[0], -1), b.reshape(x, [-1])], CUBE)
case("reshape-empty", lambda b, x: x.reshape(-1, 2, 3), EMPTY)
case("reshape-by-data", lambda b, x, s: b.reshape(x, s), X, [2, -1, 3], fixed_shapes=True)
case("axes", lambda b, x: [x.T, b.transpose(x, (1, 0, 2)), b.moveaxis(x, 0, -1), b.expand_dims(x, (0, -1))], CUBE)
case("squeeze", lambda b, x: b.squeeze(x, (0, 2)), normal(1, 3, 1))
case("broadcast_to", lambda b, x, n: b.broadcast_to(x, (n, 4, 6)), normal(4, 1), 2)
case("tile-flip", lambda b, x, n: [b.tile(x, (2, n, 1)), b.flip(x, (0, 1)), b.repeat(x, 2, 1)], X, 3)
case("index", lambda b, x: [x[1], x[-1, ..., None, 2], x[:, 1:-1], x[::-1, ::3], x[5:], x[:, -9:2], x[2:0:-1]], CUBE)
for bounds in [(-9, 9), (1, -1), (-2, 0), (3, 1), (2**63 - 1, -(2**63)), (-(2**63), 2**63 - 1)]:
    case(f"slice{bounds}", lambda b, x, i, j: [x[:, i:j], x[:, i:j:-2], x[:, j::2], x[:0, :i]], X, *bounds)
case("concat", lambda b, x, y: [b.concat([x, y, x], 0), b.concat([x, x[:, :1]], -1), b.stack([x, -x], 1)], X, EMPTY)
case("long-concat", lambda b, x: b.concat([x[:, i % 6 :] + i for i in range(70)], 1), X)
case("split", lambda b, x: b.split(x, 3, 1), X)
case("split-by-sizes", lambda b, x: b.split(x, [1, -1, 2], 1), X, answer=lambda x: np.split(x, [1, 4], 1))
case("arange", lambda b, i, j: [b.arange(i), b.arange(j, i, 3), b.arange(i, j, j), b.arange(i, j)], 8, -2)
case("float-arange", lambda b, x: b.arange(0, x, 0.25), np.float32(1.1), answer=np.arange(5, dtype=np.float32) / 4)
case("full", lambda b, n: [b.full((n, 2), 7, np.int8), b.zeros((n,), np.float32)], 3)
for mode in "constant", "edge", "reflect", "symmetric", "wrap":
    case(f"pad-{mode}", lambda b, x, n, mode=mode: b.pad(x, [(n, 0), (1, 9)], mode=mode), X, 2)
case("crop", lambda b, x: b.pad(x, [(-1, 1)], 9), [1, 2, 3], answer=np.int64([2, 3, 9]))
case("windows", lambda b, x: b.windows(x, 0, 2, 2, 3), np.arange(7), answer=np.int64([[0, 3], [2, 5]]))
case(
    "shape-arithmetic",
    lambda b, x, n: [b.shape(x)[::-1] // 2 + 1, b.prod(b.shape(x)) % 7, b.stack([b.shape(x)[0], n]), b.shape(x) > 3],
    CUBE,
    9,
    answer=[np.int64([3, 3, 2]), np.int64(4), np.int64([3, 9]), np.array([False, True, True])],
)

case("take", lambda b, x, i: [b.take(x, i, axis) for axis in (0, 1, -1)], CUBE, np.int32([[2, 0], [1, 1]]))
case("take-nothing", lambda b, x, i: [b.take(x, i, 0), b.take(x, [1], 1)], EMPTY, whole(0))
case("take-from-the-end", lambda b, x, i: b.take(x, i, wrap=True), X, [-1, -4], answer=X[[3, 0]])
case(
    "take-in-batches",
    lambda b, x, i: b.take(x, i, 2, batch_dims=1),
    CUBE,
    whole(3, 2, low=0, high=5),
    answer=lambda x, i: np.stack([matrix[:, row] for matrix, row in zip(x, i, strict=True)]),
)
case("take_along_axis", lambda b, x, i: b.take_along_axis(x, i, 1), CUBE, whole(3, 7, 5, low=0, high=4))
case(
    "gather_nd",
    lambda b, x, i: b.gather_nd(x, i[:, [0, 1]], wrap=True),
    CUBE,
    [[2, -1], [0, 1]],
    answer=CUBE[[2, 0], [3, 1]],
)
case(
    "scatter_nd",
    lambda b, x, u: b.scatter_nd(x, [[1], [-1], [1]], u, wrap=True),
    [0, 0, 0],
    [4, 5, 6],
    answer=np.int64([0, 6, 5]),
)
for combine, row in {"set": [1, 7], "sum": [1, 14], "prod": [1, 70], "min": [1, 2], "max": [1, 7]}.items():
    case(
        f"put-{combine}",
        lambda b, x, i, u, combine=combine: b.put_along_axis(x, i, u, 1, combine=combine),
        np.float32([[1, 2], [3, 4]]),
        [[1, 1]],
        np.float32([[5, 7]]),
        answer=np.float32([row, [3, 4]]),
    )
for shape in (), (9,), (3, 4, 5), (0, 2):
    case(f"nonzero{shape}", lambda b, x: b.nonzero(x), normal(*shape) > -0.3, answer=np.argwhere)
case("compress", lambda b, x, m: b.compress(x, m, 1), X, X[0] > 0, answer=lambda x, m: x[:, m])
case("repeat", lambda b, x, n: b.repeat(x, n, 0), X, [2, 0, 3, 0])
case(
    "one_hot",
    lambda b, i: b.one_hot(i, 3, 0),
    [2, -1, 3, 0],
    answer=np.array([[0, 0, 0, 1], [0] * 4, [1, 0, 0, 0]], bool),
)

BAGS = np.float32([[4, 1], [2, 2], [9, 4], [5, 5]]), [0, 2, 2, -1]
ROOT, LARGEST = math.sqrt(2), np.finfo(np.float32).max
for combine, empty, third in [
    ("sum", 0, [11, 6]),
    ("mean", 0, [5.5, 3]),
    ("sqrtn", 0, [11 / ROOT, 6 / ROOT]),
    ("prod", 1, [18, 8]),
    ("min", LARGEST, [2, 2]),
    ("max", -LARGEST, [9, 4]),
]:
    rows = np.float32([[4, 1], [empty] * 2, third, [empty] * 2])
    case(f"segment-{combine}", lambda b, x, i, n, kind=combine: b.segment(x, i, n, kind), *BAGS, 4, answer=rows)
case(
    "segment-to-the-last-id",
    lambda b, x, i: b.segment(x, i, None, "max", empty=-1),
    [3, 8],
    [2, 2],
    answer=np.int64([-1, -1, 8]),
)
case("no-segments", lambda b, x, i: b.segment(x, i, None), EMPTY, whole(0), answer=EMPTY)
case("unique", lambda b, x: b.unique(x), [5, 2**40, 5, -1], answer=[np.int64([5, 2**40, -1]), np.int64([0, 1, 0, 2])])
case("unique-text", lambda b, x: b.unique(x), WORDS, answer=[WORDS[[0, 1, 2, 3, 5]], np.int64([0, 1, 2, 3, 0, 4])])
case("unique-floats", lambda b, x: b.unique(x)[1], np.float32([0, -0.0, np.nan, np.nan]), answer=np.int64([0, 0, 1, 2]))
case(
    "fill_empty_rows",
    lambda b, i, x, n: b.fill_empty_rows(i, x, n, b"-"),
    [[2, 1], [0, 3], [2, 0]],
    texts(b"a", b"b", b"c"),
    4,
    answer=[
        np.int64([[0, 3], [1, 0], [2, 1], [2, 0], [3, 0]]),
        texts(b"b", b"-", b"a", b"c", b"-"),
        np.array([False, True, False, True]),
        np.int64([2, 0, 3]),
    ],
)
case("partition", lambda b, x, p: b.partition(x, p, 3), X, [2, 0, 2, 0], answer=[X[[1, 3]], X[:0], X[[0, 2]]])
case("stitch", lambda b, i, x: b.stitch([i, 3], [x, 9]), [[3, 0]], [[7, 8]], answer=np.int64([8, 0, 0, 9]))

for left, right in [
    ((5, 7), (7, 3)),
    ((2, 9, 40), (40, 33)),
    ((3, 1, 2, 4), (5, 4, 6)),
    ((4,), (2, 4, 3)),
    ((3, 70), (70,)),
    ((0, 3), (3, 2)),
    ((2, 0), (0, 2)),
]:
    case(f"matmul{left}{right}", lambda b, x, y: x @ y, normal(*left), normal(*right))
case("other-matmuls", lambda b, x, i: [x @ x.T, i @ i.T], normal(3, 5, dtype=np.float64), whole(2, 3, dtype=np.int32))
for equation, *shapes in [
    ("bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
    ("...d,dhk->...hk", (2, 3, 4), (4, 2, 3)),
    ("bhd,bmd,ohm->bod", (2, 3, 4), (2, 5, 4), (6, 3, 5)),
    ("iji->j", (3, 2, 3)),
    ("ba,c", (2, 3), (4,)),
    ("...i,...i", (1, 3), (4, 2, 3)),
]:
    case(equation, lambda b, *xs, equation=equation: b.einsum(equation, *xs), *(normal(*shape) for shape in shapes))

for flag in True, False:
    case(
        f"cond-{flag}",
        lambda b, x, c: b.cond(c, lambda: [x[:1] * 2, x, 1], lambda: [b.compress(x, x[:, 0] > 0), x, b.shape(x)[0]]),
        X,
        flag,
        answer=lambda x, c: [x[:1] * 2, x, np.int64(1)] if c else [x[x[:, 0] > 0], x, np.int64(4)],
    )


def recurrence(b, x, w):
    def step(t, carried):
        state = b.tanh(carried[0] @ carried[1] + x[b.size(t)])
        return True, [state, carried[1]], [state]

    (last, _), (states,) = b.loop(step, [b.zeros(x.shape[1:]), w], trips=x.shape[0])
    return [last, states]


def recurrence_in_numpy(x, w):
    states = np.zeros((len(x) + 1, *x.shape[1:]), np.float32)
    for t in range(len(x)):
        states[t + 1] = np.tanh(states[t] @ w + x[t])
    return [states[-1], states[1:]]


def bags(b, table, ids, offsets):
    def bag(row, _):
        return True, [], [b.sum(b.take(table, ids[offsets[row] : offsets[row + 1]]), 0)]

    return b.loop(bag, [], trips=b.shape(offsets)[0] - 1)[1]


def collatz(b, start):
    def step(_, carried):
        n, seen = carried
        after = b.cond(b.equal(n % 2, 0), lambda: [n // 2], lambda: [3 * n + 1])[0]
        return after > 1, [after, b.concat([seen, n[None]])], [after]

    (_, seen), (afters,) = b.loop(step, [start, np.int64([])], proceed=start > 1)
    return [seen, afters]


def nested(b, n):
    def outer(i, carried):
        (total,), _ = b.loop(lambda j, inner: (True, [inner[0] + j], []), carried, trips=i)
        return True, [total], [b.unique(b.stack([total, total + 1]))[0]]

    return [x for group in b.loop(outer, [0], trips=n) for x in group]


case("recurrence", recurrence, CUBE, normal(5, 5), answer=recurrence_in_numpy)
case("recurrence-of-nothing", recurrence, CUBE[:0], normal(5, 5), answer=recurrence_in_numpy)
case("bags", bags, X, [3, 0, 1], [0, 1, 1, 3, 3], answer=np.stack([X[3], 0 * X[0], X[0] + X[1], 0 * X[0]]))
case("collatz", collatz, 6, answer=[np.int64([6, 3, 10, 5, 16, 8, 4, 2]), np.int64([3, 10, 5, 16, 8, 4, 2, 1])])
case("collatz-of-one", collatz, 1, answer=[np.int64([]), np.int64([])])
case("nested-loops", nested, 4, answer=[np.int64(4), np.int64([[0, 1], [0, 1], [1, 2], [4, 5]])])
case("swap", lambda b, x, y: b.loop(lambda _, c: (True, c[::-1], []), [x, y], trips=3)[0], X, EMPTY, answer=[EMPTY, X])
case(
    "no-trips",
    lambda b, n: [x for group in b.loop(lambda _, c: (True, [c[0] + 1], [X[0, :4]]), [7], trips=n) for x in group],
    0,
    answer=[np.int64(7), np.empty((0, 4), np.float32)],
)
case(
    "long-stack",
    lambda b, n: b.loop(lambda i, _: (True, [], [b.arange(40) * i]), [], trips=n)[1],
    300,
    answer=np.outer(np.arange(300), np.arange(40)),
)
