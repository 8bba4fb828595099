"""Embedding lookups as exporters spell them, over the builder, and what each should give, in plain Python."""

from dataclasses import dataclass

import numpy as np

from woodstar.compiler.builder import EntryBuilder

ROWS = 23


@dataclass(frozen=True)
class Feature:
    spelling: str = "sparse"  # or the loops "for" and "while", or "single" for one id in each row
    width: int = 8
    pooling: str = "sum"
    weighted: bool = False
    default: int | None = None
    shards: int = 1
    interleaved: bool = False

    @property
    def table(self):
        return np.random.default_rng(self.width).standard_normal((ROWS, self.width)).astype(np.float32)

    @property
    def pieces(self):
        if self.interleaved:
            return [self.table[shard :: self.shards] for shard in range(self.shards)]
        return np.array_split(self.table, self.shards)

    def expected(self, bag):
        """`bag` is a list of (id, weight)."""
        if self.spelling == "sparse":
            bag = [(i, w) for i, w in bag if i >= 0 and (w > 0 or self.pooling == "sum" or not self.weighted)]
        if not bag:
            return np.zeros(self.width) if self.default is None else self.table[self.default]
        ids, weights = np.array([i for i, _ in bag]), np.array([w if self.weighted else 1.0 for _, w in bag])
        divisor = {"sum": 1, "mean": weights.sum(), "sqrtn": np.sqrt(weights @ weights)}[self.pooling]
        return weights @ self.table[ids] / divisor


def look_up(g, feature, tables, ids):
    if feature.shards == 1:
        return g.take(tables[0], ids)
    share, extra = divmod(ROWS, feature.shards)
    parts = ids % feature.shards if feature.interleaved else g.maximum(ids // (share + 1), (ids - extra) // share)
    places = (
        ids // feature.shards
        if feature.interleaved
        else g.where(parts < extra, ids % (share + 1), (ids - extra) % share)
    )
    order, own = (
        g.partition(x, parts.astype(np.int32), feature.shards)
        for x in (g.arange(ids.shape[0]).astype(np.int32), places)
    )
    return g.reshape(g.stitch(order, list(map(g.take, tables, own))), [ids.shape[0], feature.width])


def sparse(g, feature, tables, indices, ids, weights, count):
    """As tf.nn.safe_embedding_lookup_sparse."""
    valid = (ids >= 0) & g.full(weights.shape, True, bool) if feature.weighted else ids >= 0
    indices, ids, weights = (g.compress(x, valid) for x in (indices, ids, weights))
    if feature.weighted and feature.pooling != "sum":
        indices, ids, weights = (g.compress(x, weights > 0) for x in (indices, ids, weights))
    weights = g.fill_empty_rows(indices, weights, count, 1.0)[1][:, None]
    indices, ids, empty, _ = g.fill_empty_rows(indices, ids, count, feature.default or 0)
    distinct, places = g.unique(ids)
    rows, vectors = indices[:, 0], g.take(look_up(g, feature, tables, distinct), places.astype(np.int32))
    if feature.weighted:
        rows, weights = rows.astype(np.int32), g.reshape(weights, [vectors.shape[0], 1])
        pooled = g.segment(vectors * weights, rows, None)
        if feature.pooling != "sum":
            total = g.segment(weights if feature.pooling == "mean" else weights * weights, rows, None)
            divisor = total if feature.pooling == "mean" else g.sqrt(total)
            pooled = g.where(g.equal(divisor, 0), 0, pooled / divisor)
    else:
        pooled = g.segment(vectors, rows, None, feature.pooling)
    pooled = g.ensure_shape(pooled, [count, feature.width])
    return g.where(g.tile(empty[:, None], [1, feature.width]), 0, pooled) if feature.default is None else pooled


def looped(g, feature, table, offsets, ids, weights):
    """As PyTorch's two exporters write nn.EmbeddingBag."""
    count, ends = offsets.shape[0], g.concat([offsets, g.shape(ids)])
    weights = g.ensure_shape(weights, ids.shape) if feature.weighted else None
    if feature.spelling == "for":
        later = ends[1:]

        def body(i, _):
            start, end = (g.size(g.take(x, i, wrap=True)) for x in (ends, later))
            rows = g.take(table, g.slice(ids, 0, start, end), wrap=True)
            return True, [], [g.sum(rows * g.slice(weights, 0, start, end)[:, None] if feature.weighted else rows, 0)]

        return g.loop(body, [], trips=count)[1][0]
    rows = g.take(table, ids, wrap=True) * (weights if feature.weighted else g.full(ids.shape, 1.0))[:, None]

    def step(_, carried):
        (i,) = carried
        start, end = (g.slice(ends, 0, g.size(i + k), g.size(i + k + 1)) for k in (0, 1))
        zeros = np.zeros(feature.width, np.float32)
        pooled = g.cond(g.equal(start, end), lambda: [zeros], lambda: [g.sum(g.slice(rows, 0, start, end), 0)])
        return i + 1 < count, [i + 1], pooled

    return g.loop(step, [0], proceed=g.less(0, count))[1][0]


def model(features):
    """The entry and its weights. It joins a dense input and each feature's pooled rows."""
    g, weights = EntryBuilder("main"), {}
    pieces = [g.input("dense", np.float32, ["batch", 3])]
    for i, feature in enumerate(features):
        weights |= {f"table{i}.{shard}": piece for shard, piece in enumerate(feature.pieces)}
        tables = [g.weight(f"table{i}.{shard}", np.float32, x.shape) for shard, x in enumerate(feature.pieces)]
        groups = g.input(f"groups{i}", np.int64, [None, 2] if feature.spelling == "sparse" else ["batch"])
        ids, scales = g.input(f"ids{i}", np.int64, [None]), g.input(f"weights{i}", np.float32, [None])
        shape = g.input(f"shape{i}", np.int64, [2])
        if feature.spelling == "sparse":
            pieces.append(sparse(g, feature, tables, groups, ids, scales, g.size(shape[0])))
        elif feature.spelling == "single":
            pieces.append(g.take(tables[0], ids, wrap=True))
        else:
            pieces.append(looped(g, feature, tables[0], groups, ids, scales))
    return g.finish({"joined": g.concat(pieces, 1)}), weights


def request(features, random, batch, longest=5, shuffled=False):
    """The inputs by name, and the answer."""
    inputs = {"dense": random.standard_normal((batch, 3)).astype(np.float32)}
    answer = [inputs["dense"]]
    for i, feature in enumerate(features):
        lengths = np.ones(batch, int) if feature.spelling == "single" else random.integers(0, longest + 1, batch)
        rows = np.arange(batch).repeat(lengths)
        if shuffled and feature.spelling == "sparse":
            rows = random.permutation(rows)
        ids, weights = random.integers(-3, ROWS, len(rows)), np.float32(random.choice([-1, 0, 0.5, 1, 3], len(rows)))
        groups = np.stack([rows, 0 * rows], 1) if feature.spelling == "sparse" else lengths.cumsum() - lengths
        inputs |= {
            f"groups{i}": groups,
            f"ids{i}": ids,
            f"weights{i}": weights,
            f"shape{i}": np.int64([batch, longest]),
        }
        bags = [list(zip(ids[rows == row], weights[rows == row], strict=True)) for row in range(batch)]
        answer.append(np.reshape(list(map(feature.expected, bags)), (batch, feature.width)))
    return inputs, np.concatenate(answer, 1).astype(np.float32)
