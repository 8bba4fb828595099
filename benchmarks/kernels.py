"""Times the matrix kernel for each type and number of tokens, with the weights streamed from memory."""

import argparse
import mmap
from collections.abc import Iterator
from time import perf_counter

import numpy as np

from benchmarks.common import describe_machine, print_table
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.llm.profiling import measure_limits
from woodstar.runtime import _native
from woodstar.runtime.plan import Call, Entry, Operand, Plan, Port, Space, Weight
from woodstar.runtime.plan_file import encode_plan

ORDINARY_BYTE = 0x2C  # as part of any float type, neither subnormal nor huge


def time_products(options: argparse.Namespace, type: str, tokens: int) -> str:
    """Enough matrices to sweep the caches with one token, and fewer where arithmetic is the limit."""
    shape = options.rows, options.columns
    size = _native.packed_size(type, *shape)
    count = max(2, options.megabytes * 1_000_000 // size // max(1, tokens // 8))
    mapping = mmap.mmap(-1, size * count, flags=mmap.MAP_PRIVATE)
    mapping.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(mapping, np.uint8).reshape(count, size)
    memory[...] = ORDINARY_BYTE
    x, y = Port("x", "f32", (tokens, options.columns)), Port("y", "f32", (tokens, options.rows))
    source, result = Operand(Space.INPUT, 0, "f32", x.shape), Operand(Space.OUTPUT, 0, "f32", y.shape)
    matrices = (Operand(Space.WEIGHT, i, type, shape) for i in range(count))
    stages = tuple(((Call("dot", (source, None, None, None, m), (result,), (0.0, 1, 0)),),) for m in matrices)
    plan = Plan((Entry("main", (x,), (y,), stages),), (Weight("w", type, shape, packed=True),) * count)
    context = _native.Context(_native.Program(encode_plan(plan), list(memory)), options.threads)
    inputs = [np.random.default_rng(0).standard_normal((tokens, options.columns), np.float32)]
    outputs = [np.empty((tokens, options.rows), np.float32)]
    best = np.inf
    for _ in range(options.tries):
        began = perf_counter()
        context.run("main", inputs, outputs)
        best = min(best, (perf_counter() - began) / count)
    return f"{size / best / 1e9:.1f} GB/s" if tokens == 1 else f"{2 * tokens * np.prod(shape) / best / 1e9:.0f} GOP/s"


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for type in options.types:
        yield [type, *(time_products(options, type, tokens) for tokens in options.tokens)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", nargs="+", default=list(BLOCK_TYPES), choices=BLOCK_TYPES)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 4, 8, 16, 512])
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--columns", type=int, default=1024)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tries", type=int, default=5, help="the best is reported")
    given = parser.parse_args()
    limits = measure_limits(given.threads)
    print(describe_machine(given.threads))
    print(f"{limits.bytes_read / 1e9:.1f} GB/s, {limits.int8_operations / 1e9:.0f} int8 GOP/s, ", end="")
    print(f"{limits.f32_operations / 1e9:.0f} f32 GOP/s")
    print_table(["Tokens", *map(str, given.tokens)], rows(given))
