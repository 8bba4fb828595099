import contextlib
import gc
import os
import re
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.attention_model import AttentionModel, random_ids
from tests.runtime.harness import Draft, MapProgram, guarded, one_call_per_stage
from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.plan import Call, Entry, Opcode, Operand, Port, Repeat, Space

SHAPE = ("n", 4)
X, Y = Operand(Space.INPUT, 0, "f32", SHAPE), Operand(Space.OUTPUT, 0, "f32", SHAPE)


def slot(index, shape=SHAPE):
    return Operand(Space.SLOT, index, "f32", shape)


def plan_of(stages, output_shape=SHAPE):
    """`stages` gets a function that makes a call which adds two operands."""
    draft = Draft()
    program = draft.operand(MapProgram([(Opcode.ADD, 0, 1)]))
    made = stages(lambda a, b, out: Call("map", (program, a, b), (out,)))
    return draft.encode(Entry("main", (Port("x", "f32", SHAPE),), (Port("y", "f32", output_shape),), made))


DOUBLE = plan_of(lambda add: one_call_per_stage(add(X, X, Y)))


def doubled(context, rows=50_000):
    x, y = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4), np.empty((rows, 4), np.float32)
    context.run("main", [x], [y])
    return np.array_equal(y, 2 * x)


def test_one_plan_serves_every_size():
    context = _native.Context(_native.Program(DOUBLE, []), 2)
    assert all(doubled(context, rows) for rows in (3, 0, 100_000, 1))


def test_sizes_are_expressions_over_symbols(runner):
    shape = (("min", ("//", ("+", "n", 1), 2), 9), ("max", ("*", ("-", 7, 3), 1), 0))
    x_view, y_view = Operand(Space.INPUT, 0, "f32", shape), Operand(Space.OUTPUT, 0, "f32", shape)
    plan = plan_of(lambda add: one_call_per_stage(add(x_view, x_view, y_view)), shape)
    for rows, kept in [(5, 3), (40, 9)]:
        y = np.zeros((kept, 4), np.float32)
        runner.run(plan, [], [np.ones((rows, 4), np.float32)], [y], 1)
        assert (y == 2).all()


def test_the_tasks_of_a_stage_all_run(runner):
    def stages(add):
        tasks = tuple((add(X, X, slot(i + 5)), add(slot(i + 5), X, slot(i))) for i in range(5))
        return tasks, ((add(slot(0), slot(4), slot(5)), add(slot(5), slot(2), Y)),)

    y = np.zeros((1000, 4), np.float32)
    runner.run(plan_of(stages), [], [np.ones_like(y)], [y], 3)
    assert (y == 9).all()


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (lambda add: (((add(X, X, slot(0)),), (add(slot(0), X, Y),)),), "share a slot"),
        (lambda add: (((add(slot(0), X, Y),), (add(X, X, slot(0)),)),), "share a slot"),
        (lambda add: (((add(X, X, Y),), (add(X, X, Y),)),), "share a slot"),
        (lambda add: one_call_per_stage(add(Y, X, Y)), "writes what it reads"),
        (lambda add: one_call_per_stage(add(Y, Y, X)), "writes to an input"),
        (lambda add: one_call_per_stage(Call("fly", (X,), (Y,))), "unknown kernel"),
        (lambda add: one_call_per_stage(add(slot(0), X, Y)), "beyond the end"),
        (lambda add: (((add(X, X, Y),), (add(slot(0), X, slot(1)),)),), "beyond the end"),
        (lambda add: one_call_per_stage(add(X, X, slot(0, (("-", 0, "n"), 4)))), "negative"),
    ],
)
def test_a_plan_that_breaks_a_rule_is_refused(runner, stages, message):
    with pytest.raises(WoodstarError, match=message):
        runner.run(plan_of(stages), [], [np.ones((2, 4), np.float32)], [np.ones((2, 4), np.float32)], 2)


def test_a_request_that_does_not_fit_names_the_port():
    context, y = _native.Context(_native.Program(DOUBLE, []), 1), np.empty((2, 4), np.float32)
    with pytest.raises(WoodstarError, match="Axis 1 of the input 'x' must have size 4, not 5"):
        context.run("main", [np.ones((2, 5), np.float32)], [y])
    with pytest.raises(WoodstarError, match="The input 'x' must be f32, not i32"):
        context.run("main", [np.ones((2, 4), np.int32)], [y])
    with pytest.raises(WoodstarError, match="Axis 0 of the output 'y' must have size 3 to match 'x', not 2"):
        context.run("main", [np.ones((3, 4), np.float32)], [y])


def test_working_memory_has_a_limit_and_a_large_run_leaves_room_for_the_next():
    def call(rows, columns):
        return context.call("main", [np.zeros(rows, np.float32), np.zeros(columns, np.float32)])

    ports = Port("a", "f32", ("rows",)), Port("b", "f32", ("columns",))
    fills = [Call("iota", (), (Operand(Space.SLOT, i, "i64", port.shape),)) for i, port in enumerate(ports)]
    plan = Draft().encode(Entry("main", ports, (), one_call_per_stage(*fills)))
    context = _native.Context(_native.Program(plan, []), 1, most_bytes=1_000_000)
    assert call(120_000, 0) == call(0, 120_000) == []
    with pytest.raises(WoodstarError, match="needs over 1000000 bytes of working memory"):
        call(63_000, 63_000)
    assert call(0, 120_000) == []


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="this system has no huge pages")
@pytest.mark.parametrize(("megabytes", "is_huge"), [(8, False), (40, True)])
def test_only_a_large_buffer_asks_for_huge_pages(megabytes, is_huge):
    def asking():
        mappings = re.findall(r"^(\w+-\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S)
        return {addresses for addresses, flags in mappings if "hg" in flags.split()}

    fill = Call("iota", (), (Operand(Space.SLOT, 0, "i64", ("n",)),))
    plan = Draft().encode(Entry("main", (Port("x", "f32", ("n",)),), (), one_call_per_stage(fill)))
    context, x = _native.Context(_native.Program(plan, []), 1), np.zeros(megabytes * 2**20 // 8, np.float32)
    gc.collect()  # freeing another test's memory later could split a mapping into new ones
    before = asking()
    context.call("main", [x])
    assert bool(asking() - before) == is_huge


def test_nested_loops_share_one_limit():
    loops = Repeat(stages=(Repeat(stages=(), trips=1 << 11, counter="j"),), trips=1 << 11, counter="i")
    context = _native.Context(_native.Program(Draft().encode(Entry("main", (), (), (loops,))), []), 1)
    with pytest.raises(WoodstarError, match="need over 2097152 iterations"):
        context.call("main", [])


def test_a_damaged_plan_never_crashes():
    model = AttentionModel(heads=1, key_width=8, value_width=8)
    plan, weights = model.build()
    for length in range(len(plan)):
        with pytest.raises(WoodstarError, match="damaged"):
            _native.Program(plan[:length], weights)
    for at in range(0, len(plan), 8):
        for value in (-1, 0, 1, 2, 3, 5, 9, 1000, 2**31, 2**62):
            with contextlib.suppress(WoodstarError):
                program = _native.Program(plan[:at] + struct.pack("<q", value) + plan[at + 8 :], weights)
                work = [(_native.KvStore(program, "f16").new_sequence(), random_ids(5), 2)]
                _native.Context(program, 1).step(work, guarded(np.empty((2, model.width), np.float32)))


def test_contexts_on_many_threads_share_the_pool():
    program = _native.Program(DOUBLE, [])

    def work(threads):
        context = _native.Context(program, threads)
        return all(doubled(context) for _ in range(20))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(work, [2, 5, 1, 9]))


def pool_threads():
    workers = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # another test's thread may be ending
            workers += [int(task.name)] * ((task / "comm").read_text() == "woodstar\n")
    return workers


def test_idle_workers_fall_asleep():
    assert doubled(_native.Context(_native.Program(DOUBLE, []), 3))
    workers = [Path(f"/proc/self/task/{worker}/stat") for worker in pool_threads()]
    assert len(workers) >= 2
    deadline = time.monotonic() + 30
    while any(stat.read_text().split()[2] != "S" for stat in workers):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_affinity_moves_the_workers_and_leaves_the_caller_as_it_was():
    program, allowed = _native.Program(DOUBLE, []), os.sched_getaffinity(0)
    assert doubled(_native.Context(program, 2, [max(allowed)]))
    assert {cpu for worker in pool_threads() for cpu in os.sched_getaffinity(worker)} == {max(allowed)}
    assert os.sched_getaffinity(0) == allowed
    assert doubled(_native.Context(program, 2))
    assert all(os.sched_getaffinity(worker) == allowed for worker in pool_threads())


def test_the_workers_follow_each_callers_own_affinity():
    context, allowed = _native.Context(_native.Program(DOUBLE, []), 2), os.sched_getaffinity(0)
    with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {min(allowed)})) as pinned:
        assert pinned.submit(doubled, context).result()
    assert all(os.sched_getaffinity(worker) == {min(allowed)} for worker in pool_threads())
    assert doubled(context)
    assert all(os.sched_getaffinity(worker) == allowed for worker in pool_threads())


def test_python_exits_cleanly_while_a_daemon_thread_runs():
    code = """if True:
        import threading
        from tests.runtime.test_executor import DOUBLE, _native, doubled
        context, started = _native.Context(_native.Program(DOUBLE, []), 2), threading.Event()
        def run_for_ever():
            while doubled(context):
                started.set()
        threading.Thread(target=run_for_ever, daemon=True).start()
        started.wait()"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers():
    context = _native.Context(_native.Program(DOUBLE, []), 2)
    assert doubled(context)
    child = os.fork()
    if child == 0:
        os._exit(0 if doubled(context) and len(pool_threads()) == 1 else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_woodstar_isa_caps_the_level(monkeypatch):
    monkeypatch.setenv("WOODSTAR_ISA", "portable")
    assert _native.Program(DOUBLE, []).level == "portable"
    monkeypatch.setenv("WOODSTAR_ISA", "mmx")
    with pytest.raises(WoodstarError, match="WOODSTAR_ISA is 'mmx', but must be portable"):
        _native.Program(DOUBLE, [])
