"""Products: each kernel that can be selected, and the passes that fuse, merge and split them."""

import numpy as np
import pytest

from tests.compiler.running import assert_agree, at_guard_pages, execute, load
from tests.compiler.test_general_kernels import entry_of, whole
from tests.compiler.test_ranking_passes import work
from woodstar.compiler import compile_entries
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.blas import find_sgemm
from woodstar.runtime.selection import METHODS

RANDOM = np.random.default_rng(0)
F32 = np.float32


def floats(*shape):
    return RANDOM.standard_normal(shape, F32)


def everywhere(method, entry):
    return {str(shape): [method] * 4 for shape in compile_entries([entry.clone()]).products}


def products(g, x, b, turned, stack):
    layer = x @ g.weight("w", F32, (37, 77)) + g.weight("bias", F32, (77,))
    return [g.relu(layer), x @ b, x @ g.transpose(turned), stack @ g.transpose(stack, [0, 2, 1])]


PRODUCTS = entry_of(products, x=(F32, "m", 37), b=(F32, 37, "n"), turned=(F32, "n", 37), stack=(F32, 3, "n", "k"))
WEIGHTS = {"w": whole(37, 77), "bias": whole(77)}


def product_cases():
    for m, n, k in (1, 1, 1), (1, 131, 3), (2, 7, 9), (5, 33, 16), (13, 100, 5), (70, 69, 35), (130, 129, 0):
        x, b, stack = whole(m, 37), whole(37, n), whole(3, n, k)
        layer = np.maximum(x @ WEIGHTS["w"] + WEIGHTS["bias"], 0)
        yield at_guard_pages([x, b, b.T, stack]), [layer, x @ b, x @ b, stack @ stack.swapaxes(1, 2)]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_multiplies_any_shape(runner, method):
    """No BLAS is loaded here, so its share falls to the tiles, which then read weights that aren't packed."""
    plan = load(PRODUCTS, WEIGHTS, tuned=everywhere(method, PRODUCTS))
    for arrays, expected in product_cases():
        assert_agree(runner.outputs(*plan, arrays, 2), expected)


def test_the_blas_multiplies_any_shape():
    program = _native.Program(*load(PRODUCTS, WEIGHTS, tuned=everywhere("blas", PRODUCTS)))
    assert find_sgemm()
    program.use_blas(find_sgemm())
    for arrays, expected in product_cases():
        assert_agree(_native.Context(program, 2).call("main", arrays), expected)


def check(entry, requests, left, runner=None):
    assert work(*compile_entries([entry.clone()]).entries) == left
    plan = load(entry)
    for arrays in requests:
        found = runner.outputs(*plan, at_guard_pages(arrays), 2) if runner else execute(entry, arrays)
        assert_agree(found, [x.astype(F32) for x in evaluate(entry, arrays, None, np.float64)])


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "exp"])
def test_an_activation_goes_into_its_product(runner, activation):
    w, bias = floats(64, 139) / 16, floats(139)
    entry = entry_of(lambda g, x: getattr(g, activation)(x @ w + bias), x=(F32, None, 64))
    check(entry, [[floats(rows, 64)] for rows in (1, 60)], "linear", runner)


def test_narrow_products_of_one_input_become_one():
    def gates(g, x):
        first = g.softmax(x @ floats(9, 6) + floats(6))
        return [first, x @ (g.constant(floats(9, 1)) * 2), x @ floats(9, 5), x @ floats(9, 40), x @ floats(9, 50)]

    check(entry_of(gates, x=(F32, None, 9)), [[floats(7, 9)]], "linear slice slice slice softmax linear linear")


@pytest.mark.parametrize(
    ("pieces", "left"),
    [
        (lambda q, k: [q, k, q - k, q * k], "map concat linear linear map"),
        (lambda q, k: [k - q, q + k, k, q], "linear linear map"),
        (lambda q, k: [k, k * k, k - k * k], "map concat linear"),
        (lambda q, k: [k, q - k], "map concat linear"),
    ],
)
def test_a_product_leaves_out_the_pieces_that_others_or_one_row_determine(pieces, left):
    def score(g, query, keys):
        joined = g.concat(pieces(g.broadcast_to(query[:, None], keys.shape), keys), -1)
        return g.sigmoid(joined @ (floats(joined.shape[-1], 40) / 8) + floats(40))

    entry = entry_of(score, query=(F32, "n", 16), keys=(F32, "n", "m", 16))
    check(entry, [[floats(n, 16), floats(n, m, 16)] for n, m in [(3, 5), (1, 1), (2, 0)]], left)


ATTENTIONS = {
    "plain": lambda g, s, mask: s,
    "scaled and masked": lambda g, s, mask: g.where(mask, s / 3, -1e9),
    "filled": lambda g, s, mask: g.where(mask, -np.inf, 0.5 * s) + np.float32([[[0.25]], [[1]]]),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_one_call(runner, name):
    def attention(g, q, k, v, mask):
        return g.softmax(ATTENTIONS[name](g, q @ g.transpose(k, [0, 1, 3, 2]), mask)) @ v

    entry = entry_of(
        attention,
        q=(F32, "b", 2, "m", "d"),
        k=(F32, "b", 2, "n", "d"),
        v=(F32, "b", 2, "n", "e"),
        mask=(bool, "b", 1, 1, "n"),
    )
    requests = [
        [floats(b, 2, m, d), floats(b, 2, n, d), floats(b, 2, n, e), np.tile(np.arange(n) % 3 == 1, (b, 1, 1, 1))]
        for b, m, n, d, e in [(1, 1, 1, 1, 1), (3, 2, 9, 4, 3), (40, 21, 35, 8, 20), (0, 2, 2, 2, 2), (2, 7, 1, 0, 9)]
    ]
    check(entry, requests, "attend", runner)


def test_attention_over_given_scores_broadcasts_its_stacks():
    entry = entry_of(lambda g, s, v: g.softmax(s) @ v, s=(F32, None, 1, "n"), v=(F32, None, "n", 5))
    sizes = (4, 4, 6), (1, 4, 6), (4, 1, 6), (2, 2, 0)
    check(entry, [[floats(a, 1, n), floats(b, n, 5)] for a, b, n in sizes], "attend")
    with pytest.raises(WoodstarError, match=r"doesn't broadcast.*Check the inputs"):
        execute(entry, [floats(2, 1, 6), floats(3, 6, 5)])
    assert np.isnan(execute(entry, [F32([[[1, np.nan, 2]]]), floats(1, 3, 5)])[0]).all()


@pytest.mark.parametrize("masked", [False, True])
def test_a_sum_over_padded_ids_is_a_bag(masked):
    table = floats(11, 6)

    def pooled(g, ids):
        rows = g.take(table, ids)
        return g.sum(rows * (ids > 0).astype(F32)[..., None] if masked else rows, 1)

    requests = [[RANDOM.integers(11, size=shape)] for shape in [(4, 3), (0, 2), (2, 0), (300, 9)]]
    check(entry_of(pooled, ids=(np.int64, None, None)), requests, "map " * masked + "sizes iota map bags")
