"""Ways into an `LLM` for Woodstar's own commands, tests and benchmarks. None of this is public."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from woodstar.llm.api import LLM
from woodstar.llm.budget import Budget, PoolCounts
from woodstar.llm.chat import Messages
from woodstar.llm.encoder import Encoder
from woodstar.llm.manifest import Manifest
from woodstar.llm.questions import Question, Questions
from woodstar.llm.requests import Logits
from woodstar.llm.results import Completion
from woodstar.llm.scheduler import Scheduler
from woodstar.progress import Bar
from woodstar.runtime import _native
from woodstar.store import Source


def load(
    model: str | os.PathLike[str],
    *,
    disabled_passes: Iterable[str] = (),
    level: str | None = None,
    reads_directly: bool | None = None,
    guesses: bool = True,
    **options: Any,
) -> LLM:
    """`LLM(model, **options)`, compiled without some passes, on a given kernel level, or with another kind of pool."""

    class Variant(LLM):
        _disabled_passes = tuple(disabled_passes)
        _level = level
        _reads_directly = reads_directly
        _guesses = guesses

    return Variant(model, **options)


def read_all(llm: LLM, token_ids: Sequence[int]) -> None:
    """Run every token through every layer, from an empty context. No other thread may be calling `llm`."""
    scheduler = llm._scheduler
    scheduler.forget_prefix()
    # The last layer leaves out the tokens whose logits are not wanted.
    logits = scheduler.logits[: scheduler.batch_tokens]
    with closing(scheduler.store.new_sequence()) as sequence, Bar("Reading", len(token_ids), unit="tokens") as bar:
        sequence.expect(len(token_ids))
        for start in range(0, len(token_ids), len(logits)):
            chunk = token_ids[start : start + len(logits)]
            scheduler.context.step([(sequence, chunk, len(chunk))], logits[: len(chunk)])
            bar.advance(len(chunk))


def chunked_logits(llm: LLM, token_ids: Sequence[int], chunk: int = 1) -> Logits:
    """`llm.logits`, computed `chunk` tokens at a time."""
    return batched_logits(llm, [token_ids], chunk)[0]


def batched_logits(llm: LLM, sequences: Iterable[Sequence[int]], chunk: int | None = None) -> list[Logits]:
    """`llm.logits` of each sequence. They share steps, as far as `batch_tokens` allows, with `chunk` tokens each."""
    return llm._score(sequences, chunk or llm.context)


def is_encoder(llm: LLM) -> bool:
    return llm._encoder is not None


def encoder(llm: LLM) -> Encoder:
    return llm._require_encoder()


def require_decoder(llm: LLM) -> LLM:
    llm._require_decoder()
    return llm


def name(llm: LLM) -> str:
    return llm._prompts.name


def source(llm: LLM) -> Source:
    return llm._source


def manifest(llm: LLM) -> Manifest:
    return llm._manifest


def bundle_checksum(llm: LLM) -> int | None:
    return llm._bundle_checksum


def scheduler(llm: LLM) -> Scheduler:
    return llm._scheduler


def questions(llm: LLM) -> Questions:
    return llm._questions


def complete(llm: LLM, asked: list[Question]) -> list[Completion]:
    return llm._complete(asked)


def outputs(llm: LLM) -> int:
    return llm._manifest.outputs


def threads(llm: LLM) -> int:
    return llm._threads


def kernel_level(llm: LLM) -> str:
    assert llm._level is not None
    return llm._level


def choices(llm: LLM) -> int:
    """How many ids the model can answer with, whether or not it has a tokenizer."""
    return llm._questions.choices


def has_chat_template(llm: LLM) -> bool:
    return "default" in llm._manifest.template["templates"]


def has_thinking_switch(llm: LLM) -> bool:
    question = [{"role": "user", "content": "Hello"}]
    on, off = (llm._prompts.template.render(question, variables={"enable_thinking": x}) for x in (True, False))
    return on != off


def chat_length(llm: LLM, messages: Messages, variables: Mapping[str, Any] | None = None) -> int:
    """The tokens of the prompt that `chat` would make, whether or not they fit the context."""
    return len(llm._prompts.template.encode(messages, variables=variables))


def share(llm: LLM, kv_bytes: int) -> tuple[Scheduler, Questions]:
    """Hand an unused model over to a server. Its context shrinks to what fits in `kv_bytes`."""
    kv_bytes = min(kv_bytes, llm._budget.kv_bytes) if llm._budget else kv_bytes
    llm._prompts.context = min(llm.context, llm._scheduler.share(kv_bytes))
    return llm._scheduler, llm._questions


def native_context(llm: LLM) -> _native.Context:
    """For profiling. Use it only while no other thread is calling `llm`."""
    return llm._scheduler.context


def weight_bytes(llm: LLM) -> int:
    return llm._manifest.layout.size


def budget(llm: LLM) -> Budget | None:
    return llm._budget


def pool_counts(llm: LLM) -> PoolCounts:
    return PoolCounts(*native_context(llm).pool_counts())


def kv_bytes(llm: LLM) -> int:
    """The KV cache in use, the kept prefix included."""
    return llm._scheduler.store.bytes_in_use


def forget_prefix(llm: LLM) -> None:
    """Make the next request start from an empty context."""
    llm._scheduler.forget_prefix()
