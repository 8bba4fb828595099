"""Seeded random graphs over the builder, with every kind of op.

Tensors that later ops may use hold small whole numbers, so sums are exact in any order and no comparison hangs on a
rounding. What is not exact goes straight to an output.
"""

import numpy as np

from woodstar.compiler.builder import STRING, EntryBuilder
from woodstar.errors import WoodstarError

NUMBERS = [np.float32] * 4 + [np.int64] * 2 + [np.int32, np.float64, np.uint8, np.int16]
WORDS = np.array([b"", b"a", b"a\0", b"ab", "é".encode(), b"a longer word than eight bytes"], object)
INPUTS = [
    (np.float32, ("n", 6)),
    (np.float32, ("n", "m", 4)),
    (np.int64, ("n",)),
    (np.int32, ("k",)),
    (np.float32, (None, 6)),  # as long as the first, but the graph is not told
    (bool, ("n", "m")),
    (STRING, ("n",)),
]


def values(random, dtype, shape):
    if dtype == STRING:
        return WORDS[random.integers(len(WORDS), size=shape)]
    return np.asarray(random.integers(-4, 5, shape) if dtype is not bool else random.random(shape) < 0.5).astype(dtype)


def request(random, n, m, k):
    sizes = {"n": n, "m": m, "k": k, None: n}
    return [values(random, dtype, [sizes.get(size, size) for size in shape]) for dtype, shape in INPUTS]


def random_entry(seed):
    """The entry, and its weights."""
    graph = _Graph(np.random.default_rng(seed))
    graph.grow(int(graph.random.integers(8, 30)))
    outputs = [*graph.inexact, *graph.pool[len(INPUTS) :][-4:], *(graph.pick() for _ in range(4))]
    return graph.g.finish({f"y{i}": x for i, x in enumerate(outputs)}), graph.weights


class _Graph:
    def __init__(self, random):
        self.random, self.g, self.weights, self.inexact, self.depth = random, EntryBuilder("main"), {}, [], 0
        self.pool = [self.g.input(f"x{i}", *spec) for i, spec in enumerate(INPUTS)]

    def grow(self, moves):
        kinds = [self.binary, self.dense, self.move] * 3 + [self.compare, self.index, self.reduce] * 2
        kinds += [self.smooth, self.join, self.product, self.order, self.sparse, self.sizes, self.branch, self.loop]
        for _ in range(moves):
            try:
                made = self.choose(kinds)()
            except WoodstarError:  # the tensors that it picked don't suit it
                continue
            self.pool += [
                self.tame(x) for x in (made if isinstance(made, list | tuple) else [made]) if self.is_small(x)
            ]

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def pick(self, kinds="fiubO", least_rank=0):
        """Mostly a recent tensor."""
        fitting = [x for x in self.pool if x.dtype.kind in kinds and x.ndim >= least_rank]
        return fitting[-1 - (self.random.geometric(0.3) - 1) % len(fitting)]

    def axis(self, x):
        return int(self.random.integers(x.ndim))

    def is_small(self, x):
        fixed = np.prod([size for size in x.shape if isinstance(size, int)])
        return x.ndim <= 4 and fixed <= 300 and len(repr(x.size)) < 60 and repr(x.size).count("*") < 5

    def tame(self, x):
        return x if x.dtype.kind not in "fi" or self.random.random() < 0.3 else self.g.clip(x, -8, 8)

    def fixed(self, dtype, *shape):
        array = values(self.random, dtype, shape)
        if dtype == STRING or self.random.random() < 0.4:
            return self.g.constant(array, dtype)
        self.weights[name := f"w{len(self.weights)}"] = array
        return self.g.weight(name, dtype, shape) if not self.depth else self.g.constant(array, dtype)

    def partner(self, x):
        """Something that broadcasts with it."""
        alike = [y for y in self.pool if y.ndim and y.shape[-1:] == x.shape[-1:] and y.dtype.kind in "fiu"]
        last = x.shape[-1] if x.ndim and isinstance(x.shape[-1], int) else 1
        options = [lambda: self.choose(alike or [x]), lambda: self.fixed(x.dtype, last), lambda: self.choose([0, 1, 2])]
        options += [lambda: self.g.full(x.shape, self.choose([0, 1]), x.dtype), lambda: self.g.sum(x, -1, True)]
        return self.choose(options)()

    def ids(self, size):
        ids = self.pick("i", 1).astype(self.choose([np.int32, np.int64]))
        return self.g.reshape(ids, [-1]) % self.g.maximum(size, 1)

    def binary(self):
        x = self.g.clip(self.pick("fi"), -8, 8)
        name = self.choose(["add", "subtract", "multiply", "minimum", "maximum", "mod", "floor_divide"])
        y = self.choose([3, -2, 1]) if name in ("mod", "floor_divide") else self.partner(x)
        result = getattr(self.g, name)(*self.choose([(x, y), (y, x)][: 1 if name in ("mod", "floor_divide") else 2]))
        return self.g.clip(result, -30, 30).astype(self.choose(NUMBERS)) if self.random.random() < 0.2 else result

    def compare(self):
        g, x = self.g, self.pick("fiuO")
        if x.dtype == STRING:
            return g.where(g.equal(x, self.choose(WORDS)), b"other", x), g.not_equal(x, b"")
        holds = self.choose([g.less, g.equal, g.greater_equal])(x, self.partner(x))
        return self.choose([lambda: holds, lambda: g.where(holds, x, self.partner(x)), lambda: ~holds | (x > 1)])()

    def smooth(self):
        g, x = self.g, self.g.clip(self.pick("fi", 1), -8, 8) / 3
        functions = [g.sigmoid, g.tanh, g.exp, g.erf, g.softplus, g.softmax, g.log_softmax, lambda x: g.sqrt(abs(x))]
        if not self.depth:
            self.inexact.append(self.choose(functions)(x) * 2 + 1)
        return []

    def dense(self):
        g, x = self.g, self.g.clip(self.pick("f", 2), -8, 8)
        depth, columns = x.shape[-1], self.choose([1, 3, 16, 33, 70])
        if not isinstance(depth, int):
            return []
        x = (
            x
            @ self.choose(
                [lambda: self.fixed(x.dtype, depth, columns), lambda: g.transpose(self.fixed(x.dtype, columns, depth))]
            )()
        )
        for _ in range(self.random.integers(4)):
            other = self.choose([self.fixed(x.dtype, columns), 2.0, self.fixed(x.dtype, 1, 1)])
            x = self.choose(
                [g.add, g.subtract, g.multiply, lambda a, b: b - a, lambda a, _: g.relu(a), lambda a, _: a[None] / 0.5]
            )(x, other)
        return g.clip(self.choose([g.relu, lambda x: x])(x), -30, 30)

    def product(self):
        g, x = self.g, self.g.clip(self.pick("fi", 2), -8, 8)
        turned = g.moveaxis(x, -1, -2)
        return g.clip(
            self.choose([lambda: x @ turned, lambda: turned @ x, lambda: x @ (turned + 1)[..., :1]])(), -30, 30
        )

    def move(self):
        g, x = self.g, self.pick(least_rank=1)
        axis, ends = self.axis(x), [None, None, 0, 1, 2, -1, -3]
        return self.choose(
            [
                lambda: g.transpose(x, self.random.permutation(x.ndim)),
                lambda: g.reshape(x, [x.shape[0], x.size // x.shape[0]] if x.shape[0] != 0 else [-1]),
                lambda: g.expand_dims(x, axis),
                lambda: g.slice(x, axis, self.choose(ends), self.choose(ends), self.choose([1, 1, 2, -1])),
                lambda: g.broadcast_to(g.expand_dims(x, axis), (*x.shape[:axis], 2, *x.shape[axis:])),
                lambda: g.transpose(g.take(g.transpose(g.reshape(x, [x.shape[0], -1])), [0, 0])),
            ]
        )()

    def join(self):
        g, x = self.g, self.pick(least_rank=1)
        axis = self.axis(x)
        alike = [y for y in self.pool if (y.dtype, y.ndim, y.shape[1:]) == (x.dtype, x.ndim, x.shape[1:])]
        joined = g.concat([x, self.choose(alike), x], axis)
        return joined, g.narrow(joined, axis, self.choose([0, x.shape[axis]]), x.shape[axis])

    def index(self):
        g, x = self.g, self.choose([lambda: self.pick(least_rank=1), lambda: self.fixed(np.float32, 9, 5)])()
        axis = self.axis(x)
        ids = self.ids(x.shape[axis])
        distinct, places = g.unique(ids)
        combine = self.choose(["set", "sum", "max"]) if x.dtype.kind in "fi" else "set"
        rows = self.ids(x.shape[0])
        return self.choose(
            [
                lambda: g.take(x, ids - self.choose([0, x.shape[axis]]), axis, wrap=True),
                lambda: g.take(g.take(x, distinct, axis), places.astype(np.int32), axis),
                lambda: g.concat([g.take(x, rows), g.take(x, rows[::-1])], -1),
                lambda: g.scatter_nd(x, rows[:, None], g.take(x, rows[::-1]), combine=combine),
                lambda: g.take(x, g.arange(x.shape[axis]), axis),
                lambda: g.compress(x, (g.arange(x.shape[axis]) + g.sum(ids)) % 3 > 0, axis),
                lambda: g.gather_nd(x, g.nonzero(g.not_equal(x, b"" if x.dtype == STRING else 0))),
            ]
        )()

    def reduce(self):
        g, x = self.g, self.g.clip(self.pick("fi", 1), -8, 8)
        name = self.choose(["sum", "sum", "max", "min", "cumsum", "any", "prod"])
        result = getattr(g, name)(g.sign(x) if name == "prod" else x, self.axis(x))
        return result if name == "any" else g.clip(result, -30, 30)

    def order(self):
        g, x = self.g, self.pick("fiu", 1)
        axis, flat = self.axis(x), g.reshape(x, [-1])
        return self.choose(
            [
                lambda: g.argsort(x, axis, descending=self.choose([False, True])),
                lambda: g.top_k(g.concat([flat, self.fixed(x.dtype, 2)]), 2),
                lambda: self.choose([g.argmax, g.argmin])(x, axis),
                lambda: g.searchsorted(g.sort(flat), x, self.choose(["left", "right"])),
                lambda: g.unique(g.reshape(self.pick(least_rank=1), [-1])),
            ]
        )()

    def sparse(self):
        g, x = self.g, self.g.clip(self.pick("fi", 1), -8, 8)
        count = self.choose([3, self.pool[0].shape[0] + 1])
        spread = (g.arange(x.shape[0]) * self.choose([1, 2, 5]) + g.sum(self.ids(7))) % count
        if (kind := self.choose(["sum", "max", "mean", "sqrtn", "fill", "parts"])) == "fill":
            return g.fill_empty_rows(g.stack([spread, spread], 1), g.arange(x.shape[0]), count, 7)
        if kind == "parts":
            places, rows = (g.partition(data, spread % 3, 3) for data in (g.arange(x.shape[0]), x))
            return rows[0], g.stitch(places, [rows[0] + 1, rows[1], -rows[2]])
        if kind in ("mean", "sqrtn"):
            rows = g.take(self.fixed(np.float32, 9, 20), spread % 9)
            self.inexact += [g.segment(rows, spread - 1, count, kind)] * (not self.depth)
            return []
        return g.clip(g.segment(x, spread - self.choose([0, 1]), count, kind, empty=0), -30, 30)

    def sizes(self):
        g, x = self.g, self.pick(least_rank=1)
        read = g.size(g.sum(self.ids(3)) % 4)
        return self.choose(
            [lambda: g.shape(x) // 2 - 1, lambda: g.full([read, 2], 3), lambda: x[:read], lambda: g.arange(read)]
        )()

    def inside(self, start):
        """A tensor like the first, but perhaps of another length, from a few moves whose results nothing else sees."""
        outer, self.pool, self.depth = self.pool, [*self.pool, *start], self.depth + 1
        try:
            self.grow(3)
            x, extra = start[0], self.g.sum(self.g.sign(self.pick("fi")))
            x = self.g.clip(x + self.g.clip(extra, -3, 3).astype(x.dtype), -8, 8)
            return self.choose([lambda: x, lambda: self.g.concat([x, x[:1]]), lambda: x[1:]])()
        finally:
            self.pool, self.depth = outer, self.depth - 1

    def branch(self):
        x, holds = self.pick("fi", 1), self.g.sum(self.ids(3)) % 2
        return (
            self.g.cond(holds, lambda: [self.inside([x]), x], lambda: [x, self.inside([x])]) if self.depth < 2 else []
        )

    def loop(self):
        g, x, outer, seed = self.g, self.pick("fi", 1), self.random, self.random.integers(2**32)

        def body(index, carried):
            self.random = np.random.default_rng(seed)  # the builder traces it more than once
            grown = self.inside(carried)
            return (
                g.not_equal(g.sum(g.sign(grown)), 5),
                [carried[1], grown],
                [g.sum(g.sign(carried[0]), 0).astype(np.int64) + index],
            )

        try:
            carried, stacked = g.loop(body, [x, x], trips=g.sum(self.ids(5)) % 4) if self.depth < 2 else ([], [])
        finally:
            self.random = outer
        return [*carried, *stacked]
