import gc
import weakref

import pytest

from woodstar.collector import collecting_seldom


@pytest.fixture(autouse=True)
def usual():
    before = gc.get_threshold()
    yield before
    gc.set_threshold(*before)


def test_the_programs_thresholds_come_back_after_an_error(usual):
    @collecting_seldom()
    def fail():
        raise KeyError(gc.get_threshold()[0])

    with pytest.raises(KeyError) as raised:
        fail()
    assert raised.value.args[0] > usual[0]
    assert gc.get_threshold() == usual


def test_they_come_back_when_two_threads_end_in_the_order_that_they_began(usual):
    first, second = collecting_seldom(), collecting_seldom()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == usual


def test_a_collector_that_is_off_stays_off():
    gc.set_threshold(0)
    with collecting_seldom():
        assert gc.get_threshold()[0] == 0


def test_cycles_are_still_freed():
    class Cycle:
        def __init__(self):
            self.itself = self

    with collecting_seldom():
        first = weakref.ref(Cycle())
        kept = [[] for _ in range(500_000)]
        assert first() is None, len(kept)
