"""Measures each kernel on each of a model's shapes of product."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from woodstar.runtime import _native
from woodstar.runtime.blas import find_sgemm
from woodstar.runtime.plan import PANEL_COLUMNS, Call, Entry, Operand, Plan, Port, Repeat, Space
from woodstar.runtime.plan_file import encode_plan
from woodstar.runtime.selection import METHODS, ROW_CLASSES, ProductShape, choose

_FREE_SIZE, _STACK = 32, 16  # for what the model leaves open
_ROUNDS, _TURN_SECONDS = 9, 0.0005
_MARGIN = 0.97  # a default stays unless it is beaten by more than noise


@dataclass(frozen=True)
class Tuned:
    """For each class of rows: the chosen method, its seconds, and those of the default one."""

    methods: list[str]
    seconds: list[float]
    default_seconds: list[float]


def tune(shape: ProductShape, threads: int) -> Tuned:
    """A weight is stored one way for all classes: in panels, or as the BLAS reads it."""
    defaults = choose(shape, {})
    own = "panels" if shape.kind == "weight" and shape.columns != 1 else shape.kind.replace("weight", "plain")
    ways = [(own, "tiled"), (own, "small")]
    if find_sgemm():
        ways = list(dict.fromkeys(ways + [(own.replace("panels", "plain"), method) for method in METHODS]))
    timings = [_race({way: _runner(shape, rows, *way, threads) for way in ways}) for rows in ROW_CLASSES.values()]
    usual = [seconds[own, default] for seconds, default in zip(timings, defaults, strict=True)]
    results = []
    for layout in dict.fromkeys(layout for layout, _ in ways):
        methods = [
            min(
                (method for each, method in ways if each == layout),
                key=lambda method: seconds[layout, method] * (_MARGIN if method == default else 1),
            )
            for seconds, default in zip(timings, defaults, strict=True)
        ]
        if layout == own or "blas" in methods:
            results.append(
                Tuned(methods, [x[layout, method] for x, method in zip(timings, methods, strict=True)], usual)
            )
    return min(results, key=lambda each: float(np.prod(each.seconds)))


def _runner(shape: ProductShape, rows: int, layout: str, method: str, threads: int) -> Callable[[int], object]:
    """It does the product so many times in one call, so that Python's share is small."""
    stack, depth, columns = _STACK if shape.stacked else 1, shape.depth or _FREE_SIZE, shape.columns or _FREE_SIZE
    right = {
        "plain": (stack, depth, columns),
        "transposed": (stack, columns, depth),
        "panels": (-(-columns // PANEL_COLUMNS), depth, PANEL_COLUMNS),
    }
    ports = Port("a", "f32", (stack, rows, depth)), Port("b", "f32", right[layout]), Port("times", "f32", ("n", 0))
    a, b = (Operand(Space.INPUT, index, "f32", port.shape) for index, port in enumerate(ports[:2]))
    parameters = list(right).index(layout), 0, *[METHODS.index(method)] * len(ROW_CLASSES)
    call = Call("product", (a, b, None), (Operand(Space.SLOT, 0, "f32", (stack, rows, columns)),), parameters)
    program = _native.Program(encode_plan(Plan((Entry("main", ports, (), (Repeat((((call,),),), "n", "i"),)),))), [])
    program.use_blas(find_sgemm())
    context, arrays = (
        _native.Context(program, threads),
        [_aligned_ones((stack, rows, depth)), _aligned_ones(right[layout])],
    )
    return lambda times: context.call("main", [*arrays, np.empty((times, 0), np.float32)])


def _aligned_ones(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """To a cache line, as slots and weights are."""
    room = np.ones(np.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: len(room) - 16].reshape(shape)


def _race(runners: Mapping[tuple[str, str], Callable[[int], object]]) -> dict[tuple[str, str], float]:
    """In alternating turns."""

    def seconds(run: Callable[[int], object], times: int) -> float:
        began = perf_counter()
        run(times)
        return (perf_counter() - began) / times

    repeats = {way: 1 + int(_TURN_SECONDS / min(seconds(run, 2), seconds(run, 2))) for way, run in runners.items()}
    rounds = [{way: seconds(run, repeats[way]) for way, run in runners.items()} for _ in range(_ROUNDS)]
    return {way: median(each[way] for each in rounds) for way in runners}
