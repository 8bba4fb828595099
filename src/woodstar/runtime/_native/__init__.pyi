"""The C runtime. Failures raise WoodstarError."""

from collections.abc import Callable
from collections.abc import Sequence as ListOf
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from . import lz4 as lz4
from . import training as training
from . import vocab as vocab

PACK_ROWS: Final[int]
"""Matrices are packed in strips of this many rows; the last strip is filled with zeros."""

MOST_CHUNKS: Final[int]
"""The most pages of recurrent state that one sequence holds."""

MOST_REWOUND: Final[int]

def checksum(sum: int, data: NDArray[np.uint8]) -> int:
    """Goes on from `sum`, which starts as 0. Each call but the last must have a whole number of MiB."""

def kernel_levels() -> list[str]:
    """The levels that this CPU runs and WOODSTAR_ISA allows, the best last."""

def measure_limits(threads: int, bytes: int) -> tuple[float, float, float]:
    """The most bytes read, int8 operations and f32 operations per second, at the best level. It reads `bytes`."""

def map_resident_pages(file: NDArray[np.uint8]) -> None:
    """Enter into the page table those pages of a whole mapped file that are in memory. It releases the GIL."""

def remember_mapping(path: bytes, file: NDArray[np.uint8]) -> int:
    """From now on a fault in the mapped file ends the process with a message. Gives what `forget_mapping` takes."""

def forget_mapping(address: int) -> None: ...
def grid(type: str) -> bytes:
    """The vectors of an IQ2 or IQ3 type, 2 bytes each, as `native/kernels/grids.h` describes them."""

def packed_size(type: str, rows: int, columns: int) -> int: ...
def pack(type: str, rows: NDArray[np.uint8], columns: int, out: NDArray[np.uint8]) -> None:
    """Rearrange a file's rows, [rows, row bytes], into `out`, which has `packed_size` bytes.

    A matrix may be packed in pieces that are multiples of PACK_ROWS. Stacked matrices are packed one after another.
    """

FEEDBACK_SPAN: Final[int]

def encode(
    type: str,
    source: NDArray[np.uint8],
    source_type: str,
    out: NDArray[np.uint8],
    *,
    importance: NDArray[np.float32] | None = None,
    feedback: NDArray[np.float32] | None = None,
    places: NDArray[np.uint8] | None = None,
    carried: NDArray[np.float32] | None = None,
    level: str | None = None,
) -> tuple[float, float] | None:
    """Round rows of floats to a type's blocks, as native/quantize/encode.h describes. It releases the GIL.

    Gives the error and the energy, or None if something is not finite.
    """

class Program:
    """A checked plan with its weights bound: read-only, and shared by any number of contexts."""

    def __init__(self, plan: bytes, weights: ListOf[NDArray[np.uint8] | int], level: str | None = None) -> None:
        """`weights` are in the plan's order. They are used in place, and kept alive. Panels are aligned to 64 bytes.

        One that is given as its size is paged: see `start_pool`.
        """

    def install(self, code: bytes, offsets: ListOf[int]) -> None:
        """Once, at any time: trusted machine code, and where each of the plan's sources starts in it, or -1."""

    def use_blas(self, sgemm: int) -> None:
        """The address of a `cblas_sgemm` with 32-bit integers that runs on its caller's thread. Before any run."""

    @property
    def level(self) -> str: ...

def resident_bytes() -> int: ...
def default_budget(weight_bytes: int, resident: int, available: int) -> int:
    """0 if the weights fit what is available."""

def should_read_directly(weight_bytes: int, pool_bytes: int, available: int) -> bool: ...
def plan_budget(
    program: Program,
    *,
    memory: int,
    taken: int,
    threads: int,
    kv_type: str,
    length: int,
    most_length: int,
    batch_tokens: int,
    logit_rows: int,
) -> tuple[int, int, int, int]:
    """The context's length, the most tokens in a step, and the bytes of KV state and of the pool: runtime/budget.h."""

def start_pool(
    program: Program,
    paths: ListOf[bytes],
    places: ListOf[tuple[int, int, bool]],
    *,
    size: int,
    direct: bool,
    guesses: bool,
    pin: bool,
) -> None:
    """Before any context. Each paged weight has a place: a path's index, an offset, and whether it is in panels."""

def warm_pool(program: Program, shares: NDArray[np.float32]) -> None:
    """Reads the likeliest experts. `shares` has one for each expert of each paged stack."""

class KvStore:
    """The pages that hold keys, values and recurrent state. It and its sequences are for one thread at a time."""

    def __init__(self, program: Program, kv_type: str) -> None:
        """`kv_type` is f16, f32 or q8_0."""

    @property
    def bytes_in_use(self) -> int: ...
    @property
    def page_bytes(self) -> int: ...
    @property
    def chunk_bytes(self) -> int:
        """Of a page of recurrent state."""

    def most_bytes(self, length: int, batch_tokens: int) -> int:
        """What one sequence takes at most on its way to so many tokens."""

    def new_sequence(self) -> Sequence: ...
    def save(self, path: bytes, model: int, sequence: Sequence, tokens: ListOf[int]) -> None:
        """`model` is a checksum of all that the state depends on. It replaces only a saved prompt."""

    def restore(self, path: bytes, model: int, sequence: Sequence, most: int) -> list[int]:
        """Fills an empty sequence with at most so many tokens, and returns those."""

class Sequence:
    """The state after some tokens. Its pages are freed by `close`, or when it is collected."""

    @property
    def length(self) -> int: ...
    def fork(self) -> Sequence:
        """A copy that shares pages until either is extended."""

    @property
    def reach(self) -> int:
        """The most tokens that it can have before it must be told to `expect` more."""

    def expect(self, length: int) -> None:
        """Say that it is about to have so many tokens. If that changes how they are computed, it forgets them all."""

    def keep_snapshots(self, shared: int, prompt_length: int) -> None:
        """Stay able to go on from `shared` tokens, and from just before the prompt's end, instead of earlier ones."""

    def resumable(self, length: int) -> int:
        """The greatest length, up to this one, to which it can be rewound."""

    def most_growth(self, length: int, batch_tokens: int) -> int:
        """The most that it adds to its store's `bytes_in_use` on its way to so many tokens."""

    def rewind(self, length: int) -> bool:
        """Forget the tokens from `length` on. False, with nothing changed, if it has dropped what that needs.

        Rewinding to the start of the latest step, or by up to MOST_REWOUND of that step's tokens, always works.
        """

    def close(self) -> None: ...

class Context:
    """The working memory of one run at a time. Runs release the GIL, and let Ctrl-C through within 0.1 s."""

    def __init__(self, program: Program, threads: int, cpus: ListOf[int] = (), most_bytes: int = 0) -> None:
        """With `cpus`, the threads of a run stay on those CPUs.

        `most_bytes`, unless 0, bounds its working memory. Between calls it keeps at most a quarter of that.
        """

    def run(self, entry: str, inputs: ListOf[NDArray[Any]], outputs: ListOf[NDArray[Any]]) -> None:
        """For tests and benchmarks: it writes to the caller's arrays, which may end at a guard page."""

    def call(self, entry: str, inputs: list[Any]) -> list[NDArray[Any]]:
        """The entry's outputs, as new arrays. Strings are arrays of objects: bytes or str in, and bytes out.

        An input that is no contiguous, aligned array of its port's type is a TypeError, raised before anything runs.
        """

    def step(self, work: ListOf[tuple[Sequence, ListOf[int], int]], logits: NDArray[np.float32]) -> None:
        """Append tokens to each sequence, and write the logits of its last so many tokens to the rows of `logits`.

        `logits` has exactly the rows asked for, and is not checked here. If it raises, no sequence has grown, though
        each may have dropped the pages that had left its window.
        """

    def watch(
        self, callback: Callable[[str, str, list[str], list[NDArray[Any] | None], list[NDArray[Any]]], None] | None
    ) -> None:
        """After each call it gets the kernel, the label, the weights' names, and copies of the inputs and outputs."""

    def pool_counts(self) -> tuple[int, int, int, int, int, float]:
        """Its program's ws_pool_counts."""

    def start_profile(self) -> None: ...
    def stop_profile(self) -> list[tuple[str, int, float, float, float, float]]:
        """For each call of the plan: its label, times run, seconds, seconds spent waiting, bytes read, operations."""

class Sampler:
    """Chooses tokens for one sequence. It draws one random number for each token, whatever the logits."""

    def __init__(
        self,
        *,
        choices: int,
        temperature: float,
        top_k: int,
        top_p: float,
        min_p: float,
        repetition_penalty: float,
        repetition_window: int,
        seed: int,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
    ) -> None:
        """Only ids below `choices` are chosen. 0 means greedy, no top-k, no min-p, and a window of every token."""

    def remember(self, tokens: ListOf[int]) -> None:
        """Put a prompt's tokens into the penalty's window. `sample` remembers its own."""

    def bias(self, token: int, amount: float) -> None:
        """Add to a token's logit from now on."""

    def sample(self, logits: NDArray[np.float32], allowed: bytes | None = None) -> int:
        """Raises if a logit is not finite. It leaves `logits` as they were. `allowed` has a bit for each choice."""
