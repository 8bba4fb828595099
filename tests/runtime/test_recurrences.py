"""The kernels that keep a state, against float64, in any steps; and the pages that hold that state."""

import numpy as np
import pytest

from tests.runtime.attention_model import IDS, random_ids
from tests.runtime.harness import Draft, one_call_per_stage
from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.plan import CHUNK_POSITIONS, Call, Entry, Operand, Port, Space, State


class OneLayer:
    """A token's id picks its row of each of `tables`, and its logits are the kernel's answer to those."""

    def build(self):
        draft, calls = Draft(), []
        rows = [Operand(Space.SLOT, slot, "f32", ("tokens", x.shape[1])) for slot, x in enumerate(self.tables)]
        for table, row in zip(self.tables, rows, strict=True):
            calls.append(Call("gather", (draft.weight(table), Operand(Space.INPUT, 0, "i32", ("tokens",))), (row,)))
        answer = Operand(Space.SLOT, len(rows), "f32", ("tokens", *self.answer_shape))
        calls.append(Call(self.kernel, (*rows, *map(draft.weight, self.weights)), (answer,), (0, *self.parameters)))
        inputs = (
            Operand(Space.SLOT, len(rows), "f32", ("tokens", self.width)),
            Operand(Space.INPUT, 2, "i32", ("rows",)),
        )
        calls.append(Call("gather", inputs, (Operand(Space.OUTPUT, 0, "f32", ("rows", self.width)),)))
        ports = tuple(Port(name, "i32", (size,)) for name, size in [("t", "tokens"), ("p", "tokens"), ("r", "rows")])
        entry = Entry("step", ports, (Port("logits", "f32", ("rows", self.width)),), one_call_per_stage(*calls))
        return draft.encode(entry, (self.state,)), draft.weight_bytes

    @property
    def width(self):
        return int(np.prod(self.answer_shape))


class Convolution(OneLayer):
    kernel, parameters = "convolve", ()

    def __init__(self, channels, taps):
        rng = np.random.default_rng(0)
        self.tables, self.weights = ([rng.standard_normal(x, np.float32)] for x in [(IDS, channels), (channels, taps)])
        self.answer_shape, self.state = (channels,), State.of_convolution(channels, taps)

    def expected(self, ids):
        pairs = zip(self.tables[0][ids].T.astype(float), self.weights[0], strict=True)
        return np.stack([np.convolve(x, taps[::-1])[: len(ids)] for x, taps in pairs], axis=1)


class DeltaRule(OneLayer):
    kernel, weights = "delta_rule", ()

    def __init__(self, key_heads, key_width, heads, value_width):
        rng = np.random.default_rng(0)
        decays = np.exp(-np.exp(rng.normal(-3, 2, (IDS, heads)))).astype(np.float32)
        decays[:3] = [[0], [1], [1e-30]]
        qkv = rng.standard_normal((IDS, 2 * key_heads * key_width + heads * value_width), np.float32)
        self.tables, self.parameters = [qkv, decays, rng.random((IDS, heads), np.float32)], (key_heads, key_width)
        self.answer_shape, self.state = (heads, value_width), State.of_delta_rule(heads, key_width, value_width)

    def expected(self, ids):
        (key_heads, key_width), (heads, value_width) = self.parameters, self.answer_shape
        matrices, answers = np.zeros((heads, key_width, value_width)), np.empty((len(ids), heads, value_width))
        for token, id in enumerate(ids):
            q, k, v = np.split(self.tables[0][id].astype(float), np.array([1, 2]) * key_heads * key_width)
            for head, matrix in enumerate(matrices):
                query, key = (x.reshape(key_heads, -1)[head % key_heads] for x in (q, k))
                query, key = (x / np.sqrt(x @ x + 1e-6) for x in (query, key))
                matrix *= self.tables[1][id, head]
                matrix += np.outer(key, (v.reshape(heads, -1)[head] - key @ matrix) * self.tables[2][id, head])
                answers[token, head] = query @ matrix / np.sqrt(key_width)
        return answers.reshape(len(ids), -1)


LAYERS = [Convolution(1, 1), Convolution(261, 4), Convolution(40, 16)]
LAYERS += [DeltaRule(1, 1, 1, 1), DeltaRule(2, 20, 6, 37), DeltaRule(1, 128, 2, 128)]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_agrees_with_float64_and_has_the_same_bits_in_any_chunks_and_company(runner, layer):
    ids = random_ids(230)
    (whole,) = runner.steps(*layer.build(), "f16", [[(0, ids)]], layer.width, 1)
    np.testing.assert_allclose(whole, layer.expected(ids), rtol=0, atol=1e-5)
    chunks = np.split(np.array(ids), [1, 2, 3, 31, 32, 33, 64, 70, 180, 191, 193, 224])
    steps = [[(1, random_ids(1 + i % 3, i)), (0, chunk.tolist())] for i, chunk in enumerate(chunks)]
    found = runner.steps(*layer.build(), "f16", steps, layer.width, 3)
    np.testing.assert_array_equal(np.concatenate([f[-len(c) :] for f, c in zip(found, chunks, strict=True)]), whole)


@pytest.mark.parametrize(("table", "value"), [(0, np.nan), (0, 1e30), (1, np.nan), (2, np.inf)])
def test_what_is_not_finite_spoils_no_earlier_token_and_no_other_sequence(runner, table, value):
    layer = DeltaRule(1, 8, 1, 8)
    layer.tables[table][7] = value
    (found,) = runner.steps(*layer.build(), "f16", [[(0, [4, 5, 7, 6]), (1, [4, 5])]], layer.width, 2)
    assert np.isfinite(found).all(axis=1).tolist() == [True, True, False, False, True, True]


class Session:
    def __init__(self, layer):
        program, self.width = _native.Program(*layer.build()), layer.width
        self.context, self.store = _native.Context(program, 2), _native.KvStore(program, "f16")

    def extend(self, sequence, ids):
        logits = np.empty((1, self.width), np.float32)
        self.context.step([(sequence, ids, 1)], logits)
        return logits

    def from_scratch(self, ids):
        return self.extend(self.store.new_sequence(), ids)

    @property
    def chunks(self):
        return self.store.bytes_in_use / self.store.chunk_bytes


@pytest.mark.parametrize("layer", [LAYERS[2], LAYERS[4]])
def test_random_forks_snapshots_rewinds_and_failures_never_change_an_answer(layer):
    session, rng = Session(layer), np.random.default_rng(0)
    live, deep_rewinds = [(session.store.new_sequence(), [])], 0
    for turn in range(300):
        sequence, ids = live[rng.integers(len(live))]
        action = rng.integers(6)
        if action == 0:
            live = [*live[-2:], (sequence.fork(), list(ids))]
        elif action == 1:
            sequence.keep_snapshots(*(len(ids) + rng.integers(-40, 100, 2)))
        elif action == 2:
            length = sequence.resumable(int(rng.integers(len(ids) // 2, len(ids) + 1)))
            deep_rewinds += 0 < length < len(ids) - 2 * CHUNK_POSITIONS
            assert sequence.rewind(length)
            del ids[length:]
        elif action == 3:
            with pytest.raises(WoodstarError, match="out of range"):
                session.extend(sequence, [*random_ids(40), IDS])
        else:
            added = random_ids(rng.choice([1, 16, CHUNK_POSITIONS - len(ids) % CHUNK_POSITIONS, 150]), turn)
            np.testing.assert_array_equal(session.extend(sequence, added), session.from_scratch(ids + added))
            ids += added[: len(added) - rng.choice([0, min(len(added), _native.MOST_REWOUND), len(added)])]
            assert sequence.rewind(len(ids))
        assert session.chunks <= len(live) * _native.MOST_CHUNKS
    assert deep_rewinds > 3
    del live, sequence
    assert session.chunks == 0


def test_only_snapshots_and_the_latest_step_keep_pages():
    session = Session(LAYERS[1])
    sequence = session.store.new_sequence()
    sequence.keep_snapshots(100, 500)
    session.extend(sequence, random_ids(990))
    session.extend(sequence, [1])
    assert session.chunks == 3
    found = [sequence.resumable(length) for length in (96, 97, 128, 300, 481, 500, 900, 961, 5000)]
    assert found == [0, 97, 128, 128, 481, 500, 512, 961, 991]
    assert not sequence.rewind(300)


def test_a_state_of_another_size_is_refused():
    layer = Convolution(8, 3)
    layer.state = State(layer.state.values - 8)
    with pytest.raises(WoodstarError, match="state_values"):
        Session(layer).from_scratch([1])
