"""Plans, bundles, and the calls of the C library."""

import ctypes
import struct
import subprocess
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import woodstar
from benchmarks.limits.cases import Attempt, growth, refusal
from benchmarks.limits.vocabularies import tokenizer
from woodstar.cli.config import PREFIX
from woodstar.runtime import _native
from woodstar.runtime.plan import Cache, Call, Entry, Operand, Plan, Port, Repeat, Space, Stage
from woodstar.runtime.plan_file import encode_plan

FIXTURES = Path(__file__).parents[2] / "tests/bundle/fixtures"
LANGUAGE = FIXTURES / "language-1.wsb"


def loading(*stages: Stage, caches: tuple[Cache, ...] = ()) -> Attempt:
    return partial(_native.Program, encode_plan(Plan((Entry("main", (), (), stages),), caches=caches)), [])


def slot(index: int, *shape: int) -> Operand:
    return Operand(Space.SLOT, index, "i64", shape)


def alone(call: Call) -> Stage:
    return ((call,),)


@refusal("plan: nesting", says="nest too deeply")
def nesting(folder: Path) -> Iterator[Attempt]:
    stages: tuple[Stage, ...] = ()
    for depth in range(65):
        stages = (Repeat(stages, 1, f"i{depth}"),)
    yield loading(*stages)


@refusal("plan: slots", says="out of range")
def slots(folder: Path) -> Iterator[Attempt]:
    yield loading(alone(Call("iota", (), (slot(2**20, 1),))))


@refusal("plan: operands", says="too many operands")
def operands(folder: Path) -> Iterator[Attempt]:
    yield loading(alone(Call("concat", (slot(0, 1, 1),) * 512, (slot(1, 1, 512),))))


@refusal("plan: parameters", says="too many parameters")
def parameters(folder: Path) -> Iterator[Attempt]:
    yield loading(alone(Call("bind", (), (), (0,) * 33)))


@refusal("plan: heads", says="out of range")
def heads(folder: Path) -> Iterator[Attempt]:
    yield loading(caches=(Cache(4097, 32, 32),))


@refusal("plan: a head's width", says="out of range")
def width(folder: Path) -> Iterator[Attempt]:
    yield loading(caches=(Cache(1, 4097, 32),))


@refusal("plan: a tensor's bytes", says="too large")
def tensor(folder: Path) -> Iterator[Attempt]:
    program: Any = loading(alone(Call("copy", (slot(0, 2**23, 2**22),), (slot(1, 1),))))()
    yield partial(_native.Context(program, 1).call, "main", [])


@growth("plan: entries over a million slots", usual=2000)
def entries(folder: Path, size: int) -> Iterator[Attempt]:
    entry = Entry("main", (), (Port("y", "i64", (1,)),), (alone(Call("iota", (), (slot(2**20 - 2, 1),))),))
    plan = encode_plan(Plan((entry,) * size))
    yield lambda: [_native.Program(plan, []).level for _ in range(20)]


def running(*arguments: object) -> Attempt:
    def attempt() -> None:
        command = [PREFIX / "bin/woodstar-run", *map(str, arguments)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if done.returncode in (1, 2):
            raise woodstar.WoodstarError(done.stderr)
        done.check_returncode()

    return attempt


@refusal("bundle: sections", says="damaged in its header")
def sections(folder: Path) -> Iterator[Attempt]:
    data = bytearray(LANGUAGE.read_bytes())
    struct.pack_into("<Q", data, 64, 65)
    (folder / "m.wsb").write_bytes(data)
    yield running(folder / "m.wsb", "--verify")


@refusal("woodstar-run: input", says="over 64000000 bytes")
def input_bytes(folder: Path) -> Iterator[Attempt]:
    (folder / "prompt").write_bytes(b"a" * 64_000_001)
    yield running(LANGUAGE, "--prompt-file", folder / "prompt")


@refusal("C: a prompt under a budget", says="far more than the budget's context")
def budgeted_prompt(folder: Path) -> Iterator[Attempt]:
    yield running(LANGUAGE, "--memory", "1GB", "--context", 100, "--raw", "-p", "a" * 64 * 101)


@growth("woodstar-run: prompt", usual=1500, time=100)
def prompt(folder: Path, size: int) -> Iterator[Attempt]:
    yield running(LANGUAGE, "--context", 2 * size, "--raw", "-n", 1, "-t", 1, "-p", "a" * size)


@cache
def library() -> ctypes.CDLL:
    found = ctypes.CDLL(str(PREFIX / "lib/libwoodstar.so"))
    found.ws_last_error.restype = ctypes.c_char_p
    found.ws_model_vocab.restype = ctypes.c_void_p
    return found


def call(name: str, *arguments: object) -> ctypes.c_void_p:
    """Gives the call's last argument, which it adds. Integers are passed as size_t."""
    out = ctypes.c_void_p()
    function: Callable[..., int] = getattr(library(), name)
    if function(*(ctypes.c_size_t(x) if isinstance(x, int) else x for x in arguments), ctypes.byref(out)):
        raise woodstar.WoodstarError(library().ws_last_error().decode())
    return out


def words(*fields: int) -> bytes:
    """The start of an options struct, after its size."""
    return struct.pack(f"{1 + len(fields)}N", 8 + 8 * len(fields), *fields)


def model() -> ctypes.c_void_p:
    return call("ws_model_load", bytes(LANGUAGE), None)


@refusal("C: threads", says="at most 512 threads")
def threads(folder: Path) -> Iterator[Attempt]:
    yield partial(call, "ws_context_new", model(), words(513))


@refusal("C: a CPU's number", says="from 0 to 1023")
def cpus(folder: Path) -> Iterator[Attempt]:
    listed = ctypes.c_int(1024)
    yield partial(call, "ws_context_new", model(), words(1, ctypes.addressof(listed), 1))


@refusal("C: a context's length", says="at most 16777216 tokens")
def length(folder: Path) -> Iterator[Attempt]:
    yield partial(call, "ws_context_new", model(), words(1, 0, 0, 2**24 + 1))


@refusal("C: contexts in a budget", says="at most 65,536 contexts")
def contexts(folder: Path) -> Iterator[Attempt]:
    yield partial(call, "ws_model_load", bytes(LANGUAGE), words(2**30, 2**16 + 1))


@refusal("C: a prompt's bytes", says="at most 268435456 bytes")
def prompt_bytes(folder: Path) -> Iterator[Attempt]:
    text = np.zeros(2**28 + 1, np.uint8)
    yield partial(call, "ws_encode_prompt", model(), text.ctypes.data, text.size, None, 0)


@refusal("C: stop strings", says="at most 32 stop strings")
def stops(folder: Path) -> Iterator[Attempt]:
    yield partial(call, "ws_vocab_decoder_start", library().ws_model_vocab(model()), words(0, 0, 33), None, 0)


@refusal("encoding: what rules write", says="over 256 times the text's size")
def rewriting(folder: Path) -> Iterator[Attempt]:
    step = {"type": "Replace", "pattern": {"String": "a"}, "content": "a" * 10}
    vocab = woodstar.Vocab.load(tokenizer(folder, normalizer={"type": "Sequence", "normalizers": [step] * 20}))
    yield partial(vocab.encode, "a" * 1000)
