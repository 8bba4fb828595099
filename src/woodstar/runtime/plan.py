"""A plan: what the compiler hands to the executor. `plan_file` turns it into bytes.

These are the kernels of language models; the others have their operands beside their code (native/kernels/general.h).
Tensors are contiguous and row-major, and f32 unless marked; `?` marks an input that may be None.

| Kernel        | Inputs                                            | Parameters          | Outputs                   |
|---------------|---------------------------------------------------|---------------------|---------------------------|
| gather        | table [n, c] (f32, i32 or packed), ids i32 [r]    |                     | [r, c] (f32 if packed)    |
| map           | program, then arguments                           |                     | [r, c]                    |
| sum           | x [r, c]                                          |                     | [r, 1]                    |
| softmax       | x [r, c]                                          |                     | [r, c]                    |
| top_k         | x [r, c]                                          |                     | values [r, k], i32 [r, k] |
| grouped_top_k | x [r, c], bias [c]                                | groups, groups used | values [r, k], i32 [r, k] |
| rms_norm      | x [r, c], gain [c]                                | epsilon             | [r, c]                    |
| weighted_sum  | x [r, k, c], weights [r, k]                       |                     | [r, c]                    |
| rope          | x [t, h, d], cos [t, n], sin [t, n]               | pairs               | [t, h, d]                 |
| is_long       |                                                   |                     | [t, 1]                    |
| attention     | q [t, h, d], k? [t, g, d], v? [t, g, e], cos?,    | cache, scale, pairs | [t, h, e]                 |
|               | sin?, and perhaps sinks? [h], places? i32 [t]     |                     |                           |
| convolve      | x [t, c], taps [c, n]                             | state               | [t, c]                    |
| delta_rule    | qkv [t, 2gd + he], decay [t, h], strength [t, h]  | state, g, d         | [t, h, e]                 |
| dot           | x [r, n], gain?, chosen?, then for each output:   | epsilon, then for   | each [r, c]; with         |
|               | program?, matrices, arguments                     | each output, counts | `chosen`, [t * k, c]      |
|               |                                                   | of those last two   |                           |

`map`: an argument is f32 or i32 (read as f32), and [r, c], [1, c], [r, 1] or [1, 1]. See `encode_program`.
`top_k`: largest first, and NaN before all; among equals the lower index comes first.
`attention`: with `cos` and `sin` it first rotates q and k as `rope` does. `cache` indexes `Plan.caches`, as
`state` does. Without k and v it reads what an earlier call has stored, and then q may be for only some of the step's
tokens, whose `places` rise.
`dot`: with `gain` it first applies `rms_norm`. An output has one or two packed matrices [c, n]. Its program gets the
products and then the arguments, which are as `map`'s; without a program the one product is the output. With `chosen`,
i32 [t, k], the matrices are [experts, c, n], and x has t or t * k rows. Without it, x's rows take a stack's
matrices in turn.

Encoders add `layer_norm`, `hadamard` and `segment_attention`, which take what the ops of those names do.

A stack of experts, or a table that only `gather` reads, may be paged. native/kernels/paging.c has two more kernels for
that.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, Self, TypeAlias

import numpy as np

# The element types. Map programs name them by their place here.
DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "bool": np.dtype(np.bool_),
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    "string": np.dtype(object),
}

MAX_RANK = 8
MAX_CALL_OPERANDS = 32  # inputs and outputs together
MAX_BAG_OPERANDS = 509  # which only `bags` may have, besides its forms, advice and output
MAX_TRIPS = 2**24
MAX_CALL_PARAMETERS = 32
MAX_NESTING = 64  # of repeats
PANEL_COLUMNS = 32
MAX_PROGRAM_VALUES = 32  # arguments and instructions together
MAX_TAPS = 16
MAX_EXPERT_GROUPS = 256
MAX_POSITIONS = 2**24
CHUNK_POSITIONS = 32  # of a page of recurrent state
MAX_DOT_OUTPUTS = 4
MAX_DOT_MATRICES = 2  # for one output

# A size is a number, the name of a symbol, or arithmetic on two sizes. `broadcast` is the first unless that is 1.
Size: TypeAlias = "int | str | tuple[Literal['+', '-', '*', '//', 'min', 'max', 'broadcast'], Size, Size]"


class Pairs(IntEnum):
    """Which two values of a head RoPE turns together."""

    NEIGHBOURS = 0
    HALVES = 1


class Space(IntEnum):
    """Where an operand's bytes are. Its index counts within that space."""

    INPUT = 0  # the entry's inputs
    OUTPUT = 1  # the entry's outputs
    SLOT = 2  # the context's buffers; one grows to fit whatever a call writes to it
    WEIGHT = 3  # Plan.weights
    CONSTANT = 4  # Plan.constants


@dataclass(frozen=True)
class Operand:
    """A view from the start of a buffer. `type` is one of DTYPES, or the type that a weight is stored in."""

    space: Space
    index: int
    type: str
    shape: tuple[Size, ...]


@dataclass(frozen=True)
class Call:
    """No output shares a buffer with an input. `label` is for profiles; like calls of all layers share it.

    The kernel gives values to the symbols in `binds`, and the outputs' shapes may use them. `advice` is a sentence that
    follows the message of its failure. `source` is the LLVM IR of a function that the kernel uses once it is compiled.
    A call that `stands_for` some of the next ones runs in their place from then on, and until then not at all.
    """

    kernel: str
    inputs: tuple[Operand | None, ...]
    outputs: tuple[Operand, ...]
    parameters: tuple["Size | float", ...] = ()
    label: str = ""
    binds: tuple[str, ...] = ()
    advice: str | None = None
    source: str = ""
    stands_for: int = 0


# A task is a run of calls. The tasks of a stage run at once, each on one thread, and share no slot that any of them
# writes. In a stage of one task, each call may spread over the pool.
Task: TypeAlias = tuple[Call, ...]
Stage: TypeAlias = "tuple[Task, ...] | Clusters | Repeat"


@dataclass(frozen=True)
class Clusters:
    """Tasks that run at once or in turn, whichever their costs favour at a run's sizes.

    Each has two costs, in picoseconds: its whole time on one thread, and the part of that which the pool could share.
    """

    tasks: tuple[Task, ...]
    costs: tuple[tuple[Size, Size], ...]


@dataclass(frozen=True)
class Repeat:
    """Runs its stages up to `trips` times, and never above MAX_TRIPS, for as long as `proceed` is not zero.

    `proceed` is a number or a symbol. The symbol `counter` has the number of trips done. A branch repeats at most once.
    """

    stages: tuple[Stage, ...]
    trips: Size
    counter: str
    proceed: int | str = 1


@dataclass(frozen=True)
class Port:
    """An input or output of an entry. An input's size that is a bare symbol binds it; other sizes are checked."""

    name: str
    type: str
    shape: tuple[Size, ...]


@dataclass(frozen=True)
class Entry:
    """A language model has the entry `step`.

    Its inputs are `tokens` i32 [tokens], `positions` i32 [tokens] and `rows` i32 [rows], which lists the tokens that
    need logits and may be empty. Its output is `logits` f32 [rows, outputs]. The sequences' offsets and page tables
    reach the kernels beside the operands.
    """

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class Weight:
    """A tensor that is bound by name at load. A packed one is in panels of its own type; any other is row-major.

    That must be aligned to its elements, unless it is only read `by_row`.
    """

    name: str
    type: str
    shape: tuple[int, ...]
    packed: bool
    by_row: bool = False


@dataclass(frozen=True)
class Cache:
    """The keys and values that one `attention` call keeps. A `window` of 0 keeps every position."""

    heads: int
    key_width: int
    value_width: int
    window: int = 0


@dataclass(frozen=True)
class State:
    """The f32 values that one recurrent layer's call has in a page. Its kernel's file describes them."""

    values: int

    @classmethod
    def of_convolution(cls, channels: int, taps: int) -> Self:
        return cls((taps - 1 + CHUNK_POSITIONS) * channels)

    @classmethod
    def of_delta_rule(cls, heads: int, key_width: int, value_width: int) -> Self:
        padded = value_width + -value_width % PANEL_COLUMNS
        return cls(heads * ((key_width + CHUNK_POSITIONS) * padded + (key_width + 1) * CHUNK_POSITIONS))


@dataclass(frozen=True)
class ShortLimit:
    """`is_long` gives 1 for every token of a sequence that is to have more tokens than this."""

    length: int


Kept: TypeAlias = Cache | State | ShortLimit


@dataclass(frozen=True)
class Plan:
    """`weights` are in order of first use, which is the order to store them in.

    An element of a string constant is a 32-bit offset into `text`, and a 32-bit length.
    """

    entries: tuple[Entry, ...]
    weights: tuple[Weight, ...] = ()
    constants: tuple[bytes, ...] = ()
    caches: tuple[Kept, ...] = ()
    text: bytes = b""

    @property
    def sources(self) -> list[str]:
        """Those of its calls, each once."""
        return list(dict.fromkeys(x.source for entry in self.entries for x in calls_in(entry.stages) if x.source))


def pageable_weights(plan: Plan) -> set[str]:
    """The stacks of experts, and the tables that nothing but `gather` reads."""
    needed = {
        x.index
        for entry in plan.entries
        for call in calls_in(entry.stages)
        for x in call.inputs
        if x and x.space is Space.WEIGHT and not _reads_in_part(call)
    }
    return {x.name for index, x in enumerate(plan.weights) if x.packed and index not in needed}


def _reads_in_part(call: Call) -> bool:
    return call.kernel in ("gather", "expect") or (call.kernel == "dot" and call.inputs[2] is not None)


def calls_in(stages: Iterable[Stage]) -> Iterator[Call]:
    for stage in stages:
        if isinstance(stage, Repeat):
            yield from calls_in(stage.stages)
        else:
            yield from (call for task in (stage.tasks if isinstance(stage, Clusters) else stage) for call in task)


class Opcode(IntEnum):
    """A map program's scalar operations, all on f32."""

    CONSTANT = 0
    ADD = 1
    SUB = 2
    MUL = 3
    DIV = 4
    MIN = 5
    MAX = 6
    SILU = 7
    SIGMOID = 8
    TANH = 9
    ERF = 10
    COS = 11
    SIN = 12
    EXP = 13
    LOG1P = 14


def encode_program(instructions: Sequence[tuple[Opcode, *tuple[float, ...]]]) -> bytes:
    """A map program, to be stored as a constant and passed as i32 [instructions, 3].

    Values are numbered: first the arguments, then one for each instruction; the last is the result. An instruction
    is an opcode with the numbers of its one or two operands, or CONSTANT with its value.
    """
    return b"".join(
        struct.pack("<ifi" if opcode is Opcode.CONSTANT else "<3i", opcode, operands[0], *(operands[1:] or (0,)))
        for opcode, *operands in instructions
    )


# The instructions of the kernel `apply`, which is `map` for any elements and any broadcast.
FUNCTIONS = """literal cast select equal not_equal less less_equal
    add sub mul div min max neg abs sign pow floor_div trunc_div mod fmod and or xor not shift_left shift_right
    sqrt floor ceil trunc round atan2 sigmoid silu exp expm1 log log1p erf erfc lgamma
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh""".split()  # noqa: SIM905
