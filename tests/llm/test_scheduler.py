"""Many threads, streams that nobody reads, Ctrl-C and fork."""

import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from numpy.testing import assert_array_equal

from tests.llm.helpers import ENDLESS, Steps, random_ids
from woodstar import LLM, WoodstarError
from woodstar.llm import internals
from woodstar.llm.requests import RUN_AHEAD
from woodstar.llm.scheduler import MAX_SEQUENCES


def ids_of(pieces):
    return [id for piece in pieces for id in piece.token_ids]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def assert_holds_nothing(llm):
    internals.forget_prefix(llm)
    assert internals.kv_bytes(llm) == 0


def test_threads_decode_together(llm):
    def answer(seed):
        return llm.generate([seed], max_tokens=10, seed=seed, **ENDLESS).token_ids

    expected = [answer(seed) for seed in range(4)]
    steps = Steps(llm, before=lambda number: number or wait_until(lambda: len(llm._scheduler._requests) == 4))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(4))) == expected
    assert len(steps.seen) <= 11


@pytest.mark.parametrize("speculate", [None, "ngram"])
def test_a_crowd_of_every_kind_of_call_gets_its_own_answers(any_model, speculate):
    llm = LLM(any_model, batch_tokens=24, speculate=speculate)

    def call(seed):
        prompt = random_ids(30) + random_ids(seed + 1, seed) * 2
        options = {"max_tokens": 40, "seed": seed, "temperature": seed % 2, "stop": ["e", "7"][: seed % 3]}
        match seed % 5:
            case 0:
                return llm.logits(prompt).tobytes()
            case 1:
                return ids_of(llm.stream(prompt, **options))
            case 2:
                return next(llm.stream(prompt, **options)).token_ids[0]
        return [answer.token_ids for answer in llm.generate_batch([prompt, prompt[5:]], **options)]

    expected = [call(seed) for seed in range(40)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(call, range(40))) == expected
    finally:
        sys.setswitchinterval(interval)
    assert_holds_nothing(llm)


def test_a_short_request_does_not_wait_for_the_long_one_that_holds_the_turn(llm):
    done = threading.Event()
    steps = Steps(llm, before=lambda _: done.wait(0.01))
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(llm.generate, "a", max_tokens=1000, **ENDLESS)
        wait_until(lambda: len(steps.seen) > 2)
        llm.generate("b", max_tokens=2)
        assert not long.done()
        done.set()


def test_decoding_goes_first_and_prompts_share_the_rest(dense):
    llm = LLM(dense, batch_tokens=10)
    steps = Steps(llm)
    llm.generate_batch([[1, 2], random_ids(20), random_ids(8, 1)], max_tokens=4, ignore_eos=True)
    assert steps.seen[:4] == [[(2, 1), (8, 0)], [(1, 1), (9, 0)], [(1, 1), (3, 1), (6, 0)], [(1, 1), (1, 1), (2, 1)]]


def test_a_step_has_a_bounded_number_of_sequences(llm):
    other = llm.stream("a", **ENDLESS)
    next(other)
    steps = Steps(llm)
    answers = llm.generate_batch([[id] for id in range(100)], max_tokens=2, ignore_eos=True)
    assert max(map(len, steps.seen)) == MAX_SEQUENCES
    assert [answer.token_ids[0] for answer in answers] == [llm.logits([id]).argmax() for id in range(100)]


def test_unread_streams_pause_and_block_nobody(llm):
    expected = llm.generate("a", max_tokens=100, seed=1, **ENDLESS).token_ids
    streams = [llm.stream("a", max_tokens=100, seed=1, **ENDLESS) for _ in range(MAX_SEQUENCES + 2)]
    firsts = [next(stream) for stream in streams]
    steps = Steps(llm)
    llm.generate("b", max_tokens=3 * RUN_AHEAD, **ENDLESS)
    assert steps.seen[-RUN_AHEAD:] == [[(1, 1)]] * RUN_AHEAD
    assert all(ids_of([first, *stream]) == expected for first, stream in zip(firsts, streams, strict=True))


def test_a_stream_frees_its_state_when_closed_or_dropped(llm):
    closed, dropped = (llm.stream(random_ids(300, seed), **ENDLESS) for seed in range(2))
    next(closed), next(dropped)
    both = internals.kv_bytes(llm)
    closed.close()
    assert 0 < internals.kv_bytes(llm) < both
    del dropped
    assert internals.kv_bytes(llm) == 0


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_stream_collected_during_a_step_is_freed_only_after_it(llm, elsewhere):
    expected = llm.generate("b", max_tokens=1).token_ids
    cycle = [llm.stream(random_ids(300), **ENDLESS)]
    next(cycle[0])
    sizes = []

    def collect():
        sizes.append(internals.kv_bytes(llm))
        cycle.clear()
        gc.collect()
        sizes.append(internals.kv_bytes(llm))

    with ThreadPoolExecutor(1) as pool:
        Steps(llm, before=lambda _: pool.submit(collect).result() if elsewhere else collect())
        assert llm.generate("b", max_tokens=1).token_ids == expected
    assert sizes[0] == sizes[1] > 0
    assert_holds_nothing(llm)


def test_a_new_request_lets_go_of_the_prefix_that_it_cannot_use(llm):
    llm.generate(random_ids(900), max_tokens=1)
    before, sizes = internals.kv_bytes(llm), []
    Steps(llm, after=lambda _: sizes.append(internals.kv_bytes(llm)))
    llm.generate(random_ids(3) + random_ids(5, 1), max_tokens=1)
    assert sizes[0] < before / 2


def test_closing_ends_the_calls_of_other_threads(llm):
    scheduler = llm._scheduler

    def close(number):
        wait_until(lambda: len(scheduler._requests) == 3)
        llm.close()

    Steps(llm, before=close)
    with ThreadPoolExecutor(3) as pool:
        for call in [pool.submit(llm.generate, "a", **ENDLESS) for _ in range(3)]:
            with pytest.raises(WoodstarError, match="closed"):
                call.result()
    assert scheduler.store.bytes_in_use == 0


def test_a_prompt_cancelled_halfway_leaves_nothing_that_was_not_computed(dense):
    llm, prompt = LLM(dense, batch_tokens=10), random_ids(43)

    def interrupt(number):
        if number == 2:
            raise KeyboardInterrupt

    steps = Steps(llm, before=interrupt)
    with pytest.raises(KeyboardInterrupt):
        llm.generate(prompt[:40])
    assert llm.generate(prompt, max_tokens=1).usage.cached_tokens <= 20
    assert_array_equal(steps.logits[-1][0], LLM(dense).logits(prompt)[-1])


def interrupted(call, moment):
    """Run `call` with Ctrl-C at a given one of its calls or returns from C. False if it ends before."""
    moments = count()

    def profile(frame, event, _):
        # The extension's functions send no events, but what follows one of them does.
        if event != "return" and frame.f_globals.get("__name__", "").startswith("woodstar") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return next(moments) > moment  # Python drops an exception that lands in a finalizer


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_other_requests_right(windowed):
    llm = LLM(windowed, threads=1, batch_tokens=40, speculate="ngram")
    prompt = random_ids(4) * 15
    options = {"max_tokens": 14, "seed": 2, "temperature": 0.7, "ignore_eos": True}
    expected = LLM(windowed).generate(prompt, **options).token_ids

    def disturbance():
        llm.generate(prompt[:-2], max_tokens=2, stop="never")
        llm.logits(prompt[:3])

    for moment in count():
        bystander = llm.stream(prompt, **options)
        first = next(bystander)
        if not interrupted(disturbance, moment):
            break
        assert ids_of([first, *bystander]) == expected
        assert llm.generate(prompt, **options).token_ids == expected
        assert not llm._scheduler._requests
    assert moment > 200
    bystander.close()
    assert_holds_nothing(llm)


def test_real_signals_leave_other_threads_right(moe):
    llm, armed, interrupts = LLM(moe, speculate="ngram"), False, 0

    def answer(seed):
        return llm.generate(random_ids(5, seed) * 9, max_tokens=150, seed=seed, **ENDLESS).token_ids

    def handler(*_):
        nonlocal armed
        if armed:
            armed = False
            raise KeyboardInterrupt

    expected = [answer(seed) for seed in range(12)]
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        with ThreadPoolExecutor(2) as pool:
            answers = [pool.submit(answer, seed) for seed in range(12)]
            while interrupts < 50 or not answers[-1].done():
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, 1e-4 * (1 + interrupts % 17), 0.01)
                    while True:
                        armed = True  # each time, since Python drops an exception that lands in a finalizer
                        llm.generate(random_ids(600), **ENDLESS)
                interrupts += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert [future.result() for future in answers] == expected
    assert answer(0) == expected[0]
    assert_holds_nothing(llm)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("busy", [False, True])
def test_a_forked_child_gives_the_same_answers(moe, busy):
    llm, prompt, options = LLM(moe, threads=2), random_ids(400), {"max_tokens": 20, "seed": 1, **ENDLESS}
    expected = llm.generate(prompt, **options).token_ids
    stream = llm.stream(prompt, **options)
    first, forked = next(stream), threading.Event()
    steps = Steps(llm, after=lambda _: forked.wait(0.01))
    with ThreadPoolExecutor(1) as pool:
        if busy:
            pool.submit(llm.generate, "a", max_tokens=500, **ENDLESS)
            wait_until(lambda: len(steps.seen) > 2)
        child = os.fork()
        forked.set()
        if child == 0:
            status = 1
            try:
                signal.alarm(10)
                internals.forget_prefix(llm)
                assert llm.generate(prompt, **options).token_ids == ids_of([first, *stream]) == expected
                assert_holds_nothing(llm)
                status = 0
            finally:
                os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert ids_of([first, *stream]) == expected
