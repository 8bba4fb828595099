"""Each op's meaning, against loops and formulas that share no code with it."""

import cmath
import math

import numpy as np
import pytest

from tests.compiler.graphs import VOCABULARY, Model, decoder
from tests.compiler.ir_text import entry
from woodstar.compiler.ir.composites import History
from woodstar.compiler.ir.core import entries
from woodstar.compiler.ir.evaluator import Stepper, evaluate, weight_reader
from woodstar.errors import WoodstarError


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def run(body, dtype=np.float64, **arrays):
    def type_of(array):
        return f"{'i32' if array.dtype.kind == 'i' else 'f32'}{list(array.shape)}"

    main = entry(", ".join(f"%{name}: {type_of(array)}" for name, array in arrays.items()), body)
    return evaluate(main, list(arrays.values()), None, dtype)


def result(line, **arrays):
    return run(f"%y = {line}\nws.yield(%y)", **arrays)[0]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.array(expected, np.float64), rtol=1e-12, atol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("call", "meaning"),
    [
        ("add(a, b)", lambda a, b: a + b),
        ("sub(a, b)", lambda a, b: a - b),
        ("mul(a, b)", lambda a, b: a * b),
        ("div(a, b)", lambda a, b: a / b),
        ("min(a, b)", min),
        ("max(a, b)", max),
        ("silu(a)", lambda a, _: a * (1 + math.tanh(a / 2)) / 2),
        ("sigmoid(a)", lambda a, _: (1 + math.tanh(a / 2)) / 2),
        *((f"{name}(a)", lambda a, _, name=name: getattr(math, name)(a)) for name in ("tanh", "erf", "cos", "sin")),
    ],
)
def test_map(call, meaning):
    x, y = np.array([[-1000.0], [-1.5], [0.0], [0.3], [1000.0]]), np.array([-2.0, 1, 7])
    actual = result(f"ws.map(%x, %z) ({{a b | c = {call}}})", x=x, z=y)
    assert_close(actual, [[meaning(a, b) for b in y] for (a,) in x])


def test_f32_is_rounded_after_every_step():
    body = "%y = ws.map(%x) ({a | big = 16777216.0; b = add(a, big); c = sub(b, big)})\nws.yield(%y)"
    assert [run(body, dtype, x=np.array([0.5]))[0].item() for dtype in (np.float32, np.float64)] == [0.0, 0.5]


def test_reduce():
    x = normal(3, 5)
    assert_close(result('ws.reduce(%x) {kind = "sum"}', x=x), [[math.fsum(row)] for row in x])


def test_top_k_puts_the_lower_index_first_among_equals():
    values, indices = run("%v, %i = ws.top_k(%x) {k = 3}\nws.yield(%v, %i)", x=np.array([[1.0, 5, 2, 5, 2]]))
    assert (values.tolist(), indices.tolist()) == ([[5, 5, 2]], [[1, 3, 2]])


def test_gather():
    table = normal(4, 2, 3)
    assert_close(result("ws.gather(%x, %i)", x=table, i=np.array([3, 0, 3])), [table[3], table[0], table[3]])


@pytest.mark.parametrize("index", [-1, 4])
def test_gather_refuses_an_index_out_of_range(index):
    with pytest.raises(WoodstarError, match="4 rows"):
        result("ws.gather(%x, %i)", x=normal(4, 2), i=np.array([index]))


def test_reshape_follows_the_symbols():
    main = entry("%x: f32[t, 4]", "%y = ws.reshape(%x) : f32[2 * t, 2]\nws.yield(%y)")
    assert evaluate(main, [[[1, 2, 3, 4]]], None)[0].tolist() == [[1, 2], [3, 4]]
    assert evaluate(main, [np.empty((0, 4))], None)[0].shape == (0, 2)


def test_arguments_must_agree_on_a_symbol():
    with pytest.raises(ValueError, match=r"\(3,\), not \(2,\)"):
        evaluate(entry("%x: f32[t], %y: f32[t]", "ws.yield(%x)"), [[1, 2], [1, 2, 3]], None)


def test_dot():
    x, w = normal(3, 4), normal(5, 4)
    assert_close(result("ws.dot(%x, %w)", x=x, w=w), [[math.fsum(a * b) for b in w] for a in x])


def test_grouped_dot():
    w, chosen = normal(4, 5, 6), np.array([[3, 0], [0, 0], [1, 3]])
    for x, pattern in (normal(3, 6), "tn,tkcn->tkc"), (normal(3, 2, 6), "tkn,tkcn->tkc"):
        assert_close(result("ws.grouped_dot(%x, %w, %c)", x=x, w=w, c=chosen), np.einsum(pattern, x, w[chosen]))


def normalized(x, gain, epsilon):
    return np.array([row * gain / math.sqrt(math.fsum(row**2) / len(row) + epsilon) for row in x])


def test_rms_norm():
    x, gain = normal(3, 8), normal(8)
    assert_close(result("ws.rms_norm(%x, %g) {epsilon = 0.25}", x=x, g=gain), normalized(x, gain, 0.25))


def test_fused_dot():
    x, gain, (u, v), w, bias = normal(3, 8), normal(8), normal(2, 5, 8), normal(2, 8), normal(5)
    first, second = run(
        """%y, %z = ws.fused_dot(%x, %g, %u, %v, %b, %w) {epsilon = 0.25, matrices = [2, 1]}
             ({p q b | r = div(p, q); s = sub(r, b)}, {p | })
           ws.yield(%y, %z)""",
        x=x,
        g=gain,
        u=u,
        v=v,
        w=w,
        b=bias,
    )
    h = normalized(x, gain, 0.25)
    assert_close(first, np.inner(h, u) / np.inner(h, v) - bias)
    assert_close(second, np.inner(h, w))


def softmax(scores):
    return [1 / math.fsum(math.exp(other - score) for other in scores) for score in scores]


def test_softmax_survives_large_scores():
    x = normal(3, 5) + 1000
    assert_close(result("ws.softmax(%x)", x=x), [softmax(row) for row in x])


def test_weighted_sum():
    x, weights = normal(3, 2, 4), normal(3, 2)
    assert_close(result("ws.weighted_sum(%x, %w)", x=x, w=weights), np.einsum("tkc,tk->tc", x, weights))


def rotated(x, angles, pairs):
    """A pair is a complex number."""
    x = x.copy()
    for token, head, i in np.ndindex(*x.shape[:2], angles.shape[1]):
        where = [2 * i, 2 * i + 1] if pairs == "neighbours" else [i, i + angles.shape[1]]
        turned = complex(*x[token, head, where]) * cmath.exp(1j * angles[token, i])
        x[token, head, where] = turned.real, turned.imag
    return x


@pytest.mark.parametrize("pairs", ["neighbours", "halves"])
@pytest.mark.parametrize("turned", [4, 3])
def test_rope(pairs, turned):
    x, angles = normal(3, 2, 8), normal(3, turned)
    actual = result(f'ws.rope(%x, %c, %s) {{pairs = "{pairs}"}}', x=x, c=np.cos(angles), s=np.sin(angles))
    assert_close(actual, rotated(x, angles, pairs))


@pytest.mark.parametrize("window", [0, 1, 3])
@pytest.mark.parametrize("rope", [False, True])
def test_attention_keeps_packed_sequences_apart(window, rope):
    main = entry(
        f"""%q: f32[t, 4, 6], %k: f32[t, 2, 6], %v: f32[t, 2, 3], %c: f32[t, 3], %s: f32[t, 3],
            %offsets: !ws.offsets, %cache: !ws.cache<2, 6, 3, {window}>""",
        f"""%y, %next = ws.attention(%cache, %offsets, %q, %k, %v{", %c, %s" * rope}) {{scale = 0.5, pairs = "halves"}}
            ws.yield(%y, %next)""",
    )
    q, k, v, angles, offsets = normal(7, 4, 6), normal(7, 2, 6), normal(7, 2, 3), normal(7, 3), [0, 2, 2, 7]
    pasts = [History(normal(length, 2, 6), normal(length, 2, 3)) for length in (4, 1, 0)]
    actual, cache = evaluate(main, [q, k, v, np.cos(angles), np.sin(angles), offsets, pasts], None, np.float64)

    if rope:
        q, k = rotated(q, angles, "halves"), rotated(k, angles, "halves")
    for sequence, past in enumerate(pasts):
        seen = list(zip(*past, strict=True))
        for token in range(offsets[sequence], offsets[sequence + 1]):
            seen.append((k[token], v[token]))
            for head in range(4):
                shares = softmax([0.5 * math.fsum(q[token, head] * key[head // 2]) for key, _ in seen[-window:]])
                mixed = sum(share * value[head // 2] for share, (_, value) in zip(shares, seen[-window:], strict=True))
                assert_close(actual[token, head], mixed)
        assert_close(cache[sequence].keys, [key for key, _ in seen])
        assert_close(cache[sequence].values, [value for _, value in seen])


def test_a_model_gives_the_same_logits_at_once_and_in_pieces_beside_another_sequence():
    model = Model(decoder(2, experts=4), "q8_0")
    stepper = Stepper(entries(model.module())[0], weight_reader(model.checkpoint), np.float64)
    tokens = [5, 9, 1, 30, 2, 7]
    whole = stepper.step([(stepper.new_sequence(), tokens, 6)])

    state, other = stepper.new_sequence(), stepper.new_sequence()
    assert stepper.step([(state, tokens[:3], 0)]).shape == (0, VOCABULARY)
    assert_close(stepper.step([(other, [8, 8, 8], 1), (state, tokens[3:5], 2)])[1:], whole[3:5])
    assert_close(stepper.step([(state, tokens[5:], 1), (other, [3], 0)]), whole[5:])

    rounded = stepper.step([(stepper.new_sequence(np.float16), tokens, 6)])
    assert 1e-6 < np.abs(rounded - whole).max() < 1e-2
