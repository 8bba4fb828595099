"""A factorization machine's term: the sum over all pairs of fields, in time that is linear in their number."""

import numpy as np

import woodstar


def all_pairs(g, x, left, right):
    return g.sum(g.take(x, left, 1) * g.take(x, right, 1), 1)


def lists_each_pair_once(x, left, right):
    fields = x.shape[1]
    return isinstance(fields, int) and np.array_equal([left.value, right.value], np.triu_indices(fields, 1))


def by_squares(g, x, left, right):
    return (g.sum(x, 1) * g.sum(x, 1) - g.sum(x * x, 1)) * 0.5


INPUTS = [("float32", [None, 4, 8]), ("int64", [6]), ("int64", [6])]
PATTERNS = [woodstar.Pattern(all_pairs, replace=by_squares, inputs=INPUTS, when=lists_each_pair_once)]
