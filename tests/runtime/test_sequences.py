import numpy as np
import pytest

from tests.runtime.attention_model import IDS, AttentionModel, random_ids
from woodstar.errors import WoodstarError
from woodstar.runtime import _native

PAGE = 64


class Session:
    def __init__(self, **shape):
        self.model = AttentionModel(**shape)
        program = _native.Program(*self.model.build())
        self.context, self.store = _native.Context(program, 2), _native.KvStore(program, "f32")
        cache = self.model.cache
        self.page_bytes = PAGE * cache.heads * (cache.key_width + cache.value_width) * 4

    def extend(self, sequence, ids):
        logits = np.empty((1, self.model.width), np.float32)
        self.context.step([(sequence, ids, 1)], logits)
        return logits

    def from_scratch(self, ids):
        return self.extend(self.store.new_sequence(), ids)

    @property
    def pages(self):
        return self.store.bytes_in_use / self.page_bytes


@pytest.mark.parametrize("window", [0, 1, 64, 100])
def test_random_forks_rewinds_and_steps_never_change_an_answer(window):
    session, rng = Session(heads=1, window=window), np.random.default_rng(window)
    live, rewinds = [(session.store.new_sequence(), [])], 0
    for turn in range(150):
        sequence, ids = live[rng.integers(len(live))]
        action = rng.integers(4)
        if action == 0:
            live = [*live[-3:], (sequence.fork(), list(ids))]
        elif action == 1:
            length = max(0, len(ids) - int(rng.choice([0, 1, 5, len(ids) % PAGE, 130])))
            if sequence.rewind(length):
                del ids[length:]
                rewinds += 1
            else:
                assert window
        else:
            added = random_ids(rng.choice([1, 3, PAGE - len(ids) % PAGE, 70]), turn)
            ids += added
            np.testing.assert_array_equal(session.extend(sequence, added), session.from_scratch(ids))
        assert sequence.length == len(ids)
    assert rewinds > 10
    del live, sequence
    assert session.pages == 0


def test_a_fork_copies_only_the_page_that_it_writes():
    session = Session()
    first = session.store.new_sequence()
    session.extend(first, random_ids(2 * PAGE + 5))
    second = first.fork()
    assert session.pages == 3
    session.extend(second, [1])
    assert session.pages == 4
    first.close()
    assert session.pages == 3


def test_pages_that_leave_the_window_are_freed():
    session = Session(window=100)
    sequence = session.store.new_sequence()
    for seed in range(100):
        session.extend(sequence, random_ids(10, seed))
        assert session.pages <= 3
    assert not sequence.rewind(500)
    assert sequence.rewind(990) and sequence.rewind(0)


def test_a_store_that_spans_slabs_can_be_emptied_and_filled_again():
    session, ids = Session(heads=64, group=1, key_width=128, value_width=128), random_ids(3)  # 4 pages to a slab
    expected = session.from_scratch([*ids, 1])
    for order in (slice(None), slice(None, None, -1)):
        sequences = [session.store.new_sequence() for _ in range(13)]
        for sequence in sequences:
            session.extend(sequence, ids)
        for sequence in sequences[order]:
            np.testing.assert_array_equal(session.extend(sequence, [1]), expected)
            sequence.close()
        assert session.pages == 0


def test_a_failed_step_changes_nothing():
    session = Session()
    sequence = session.store.new_sequence()
    session.extend(sequence, [1, 2])
    with pytest.raises(WoodstarError, match="out of range"):
        session.extend(sequence, [*random_ids(200), IDS])
    with pytest.raises(WoodstarError, match="one sequence twice"):
        session.context.step([(sequence, [1], 0), (sequence, [2], 0)], np.empty((0, session.model.width), np.float32))
    assert (sequence.length, session.pages) == (2, 1)
    np.testing.assert_array_equal(session.extend(sequence, [3]), session.from_scratch([1, 2, 3]))


def test_a_closed_sequence_is_refused():
    session = Session()
    sequence = session.store.new_sequence()
    sequence.close()
    with pytest.raises(WoodstarError, match="closed"):
        session.extend(sequence, [1])


def test_a_snapshot_keeps_its_window():
    session, ids = Session(window=70), random_ids(1000)
    sequence = session.store.new_sequence()
    sequence.keep_snapshots(300, 0)
    for start in range(0, 1000, 100):
        session.extend(sequence, ids[start : start + 100])
    assert session.pages == 2 + 4
    assert [sequence.resumable(length) for length in (260, 261, 320, 700)] == [0, 261, 320, 320]
    assert sequence.rewind(300)
    np.testing.assert_array_equal(session.extend(sequence, [1, 2]), session.from_scratch([*ids[:300], 1, 2]))


def test_a_second_reader_of_a_cache_answers_only_the_rows_that_are_wanted():
    session, texts, wanted = Session(recalls=True), [random_ids(count, count) for count in (300, 5, 40)], [1, 0, 30]
    logits = np.empty((sum(wanted), session.model.width), np.float32)
    session.context.step([(session.store.new_sequence(), *each) for each in zip(texts, wanted, strict=True)], logits)
    expected = [session.model.expected(ids)[len(ids) - rows :] for ids, rows in zip(texts, wanted, strict=True)]
    np.testing.assert_allclose(logits, np.concatenate(expected), rtol=0, atol=1e-5)
    session.context.step([(session.store.new_sequence(), [1], 0)], logits[:0])
