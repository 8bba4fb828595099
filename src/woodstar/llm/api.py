"""`LLM`, the public face of a language model."""

import logging
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.quants import QUANTS
from woodstar.llm import options as check
from woodstar.llm import reading, weights
from woodstar.llm.budget import Needs, start_pool
from woodstar.llm.chat import Messages, read_template_file
from woodstar.llm.encoder import Encoder
from woodstar.llm.encoder_texts import Rules, Texts
from woodstar.llm.loading import Model, load_model
from woodstar.llm.options import ChatOptions, GenerationOptions
from woodstar.llm.prompts import Prompt, Prompts
from woodstar.llm.questions import Question, Questions
from woodstar.llm.requests import Caller, Scoring
from woodstar.llm.results import Completion, Piece
from woodstar.llm.scheduler import CLOSED, Scheduler
from woodstar.progress import note
from woodstar.runtime import _native, topology
from woodstar.runtime.plan import MAX_POSITIONS
from woodstar.store.sizes import show_size
from woodstar.vocab import Vocab

logger = logging.getLogger("woodstar")


class LLM:
    """A language model or an encoder, ready to run. Any number of threads may call it at once.

    `model` is a GGUF file, a Hugging Face folder, a hub name or a bundle. docs/python.md describes every option.
    """

    # `internals.load` varies these.
    _disabled_passes: Sequence[str] = ()
    _level: str | None = None
    _reads_directly: bool | None = None
    _guesses = True

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        quant: str = "auto",
        threads: int | None = None,
        context: int | None = None,
        kv_type: str = "f16",
        memory: int | str | None = None,
        speculate: str | None = None,
        batch_tokens: int = 512,
        experts_per_token: int | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
        chat_template: str | os.PathLike[str] | None = None,
        affinity: Iterable[int] | None = None,
        pin_memory: bool = False,
        routing: str | os.PathLike[str] | None = None,
    ) -> None:
        check.choice("quant", quant, QUANTS)
        check.choice("kv_type", kv_type, check.KV_TYPES)
        check.flag("pin_memory", pin_memory)
        speculates = speculate is not None and bool(check.choice("speculate", speculate, check.SPECULATORS))
        batch_tokens = check.whole_number("batch_tokens", batch_tokens, 1)
        context = check.optional_count("context", context, MAX_POSITIONS)
        cpus = None if affinity is None else topology.parse_affinity(affinity)
        self._threads = check.optional_count("threads", threads, topology.MAX_THREADS) or _default_threads(cpus)
        template = (
            None if chat_template is None else read_template_file(check.file_name("chat_template", chat_template))
        )
        routing_file = None if routing is None else check.file_name("routing", routing)
        loaded = load_model(
            check.model_name("model", model),
            Needs(check.optional_size("memory", memory), self._threads, kv_type, context, batch_tokens),
            quant=quant,
            experts_per_token=check.optional_count("experts_per_token", experts_per_token),
            tokenizer=None if tokenizer is None else check.model_name("tokenizer", tokenizer),
            disabled_passes=self._disabled_passes,
        )
        name, manifest, budget = loaded.source.name, loaded.manifest, loaded.budget
        if template is not None:
            manifest = replace(manifest, template=manifest.template | {"templates": {"default": template}})
        self._manifest, self._source, self._budget = manifest, loaded.source, budget
        self._bundle_checksum = loaded.bundle.checksum if loaded.bundle else None
        rules = Rules(**manifest.encoder) if manifest.encoder else None
        if rules and context is not None:
            context = min(context, rules.longest)
        if context is not None and context > manifest.context:
            note(f"{name} was made for {manifest.context:,} tokens of context. Beyond that it may answer badly.")
        if pin_memory:
            weights.pin(loaded.memory)
        length = budget.context if budget else context or manifest.context
        self._prompts = Prompts(name, manifest, loaded.vocab, length, has_budget=bool(budget and budget.is_given))

        program = _native.Program(manifest.plan, manifest.layout.views(loaded.memory), self._level)
        self._level = program.level
        kept_to = topology.choose_cpus(self._threads, cpus)
        self._encoder: Encoder | None = None
        self._open_scheduler: Scheduler | None = None
        if rules:
            texts = Texts(name, rules, self.vocab, length)
            self._encoder = Encoder(texts, rules, program, self._threads, kept_to, batch_tokens)
            return
        self._own_questions = Questions(self._prompts, manifest, speculates=speculates)
        self._start_pool(program, loaded, routing_file, pin=pin_memory)
        loaded.require_unchanged()
        scheduler = Scheduler(
            _native.Context(program, self._threads, kept_to),
            _native.KvStore(program, kv_type),
            manifest.outputs,
            budget.batch_tokens if budget else batch_tokens,
        )
        if budget:
            scheduler.limit(budget.kv_bytes)
            note(_describe_budget(loaded))
        self._open_scheduler = scheduler

    def _start_pool(self, program: _native.Program, loaded: Model, routing: Path | None, *, pin: bool) -> None:
        layout, shares = loaded.manifest.layout, None
        if routing is not None:
            from woodstar.llm.routing import Routing

            shares = Routing.read(routing).shares(layout, loaded.source.name)
        elif loaded.bundle and "routing" in loaded.bundle.sections:
            shares = np.frombuffer(loaded.bundle.sections["routing"], np.float32)
        if loaded.budget and loaded.budget.pool_bytes:
            size = loaded.budget.pool_bytes
            start_pool(
                program, loaded.places, size, layout.size, direct=self._reads_directly, guesses=self._guesses, pin=pin
            )
            if shares is not None:
                _native.warm_pool(program, shares)

    @property
    def vocab(self) -> Vocab:
        return self._prompts.require_vocab()

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its answer may have together, or that an encoder reads at once."""
        return self._prompts.context

    def generate(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Completion:
        """Continue a text, or token ids. No chat template is applied."""
        return self._complete([self._questions.of_text(prompt, options)])[0]

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Completion:
        """Answer a conversation such as `[{"role": "user", "content": "Hello"}]`."""
        return self._complete([self._questions.of_chat(messages, options)])[0]

    def stream(self, prompt: Prompt | Messages, **options: Unpack[ChatOptions]) -> Generator[Piece, None, None]:
        """`generate` or, for messages, `chat`, a piece at a time. Close or drop the generator to stop early."""
        if isinstance(prompt, Sequence) and any(isinstance(first, Mapping) for first in islice(prompt, 1)):
            question = self._questions.of_chat(cast("Messages", prompt), options)
        else:
            question = self._questions.of_text(prompt, options)
        return reading.stream(self._scheduler, self._questions.answer(question, Caller(streaming=True)))

    def generate_batch(self, prompts: Iterable[Prompt], **options: Unpack[GenerationOptions]) -> list[Completion]:
        """`generate` for each prompt, with the same answers, but decoded together."""
        return self._complete(self._questions.of_texts(prompts, options))

    def logits(self, token_ids: Sequence[int] | NDArray[np.integer[Any]]) -> NDArray[np.float32]:
        """[len(token_ids), outputs]: row i scores the token after position i. It starts from an empty context."""
        return self._score([token_ids], self.context)[0]

    def embed(
        self, texts: Iterable[Prompt], *, prompt_name: str | None = None, truncate: bool = False
    ) -> NDArray[np.float32]:
        """[len(texts), width], from an encoder. A text that is too long is an error, unless `truncate` is set.

        `prompt_name` chooses one of the model's own prompts, such as "query", to go before each text.
        """
        encoder = self._require_encoder()
        return encoder.run(encoder.texts.to_embed(texts, prompt_name, truncate))

    def rerank(self, query: str, *, documents: Iterable[str], truncate: bool = False) -> NDArray[np.float32]:
        """A cross-encoder's score for each document, in the order given. The best has the highest."""
        encoder = self._require_encoder()
        return encoder.run(encoder.texts.to_rerank(query, documents, truncate)).reshape(-1)

    def close(self) -> None:
        """Let go of the weights and the KV cache. Calls still running in other threads fail."""
        if self._encoder is not None:
            self._encoder.close()
        scheduler, self._open_scheduler = self._open_scheduler, None
        if scheduler is not None:
            scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LLM {self._prompts.name}>"

    def _require_encoder(self) -> Encoder:
        if self._encoder is None:
            raise WoodstarError(
                f"{self._prompts.name} generates text. Embeddings and reranking take an encoder, such as "
                "sentence-transformers/all-MiniLM-L6-v2 or cross-encoder/ms-marco-MiniLM-L6-v2."
            )
        return self._encoder

    def _require_decoder(self) -> None:
        if self._encoder is not None:
            method = "rerank" if self._encoder.rules.scores_pairs else "embed"
            raise WoodstarError(
                f"{self._prompts.name} is an encoder, which generates no text. "
                f"Run it with `woodstar serve`, or with LLM.{method}."
            )

    @property
    def _questions(self) -> Questions:
        self._require_decoder()
        return self._own_questions

    @property
    def _scheduler(self) -> Scheduler:
        self._require_decoder()
        scheduler = self._open_scheduler
        if scheduler is None:
            raise WoodstarError(CLOSED)
        return scheduler

    def _complete(self, questions: list[Question]) -> list[Completion]:
        # Only the caller sees where text or a tool call ends an answer, so it has to look at each token.
        caller = Caller(eager=any(question.settings.stop or question.shape for question in questions))
        answers = (self._questions.answer(question, caller) for question in questions)
        return reading.complete(self._scheduler, caller, answers)

    def _score(self, sequences: Iterable[object], chunk: int) -> list[NDArray[np.float32]]:
        self._require_decoder()
        caller = Caller()
        requests = [Scoring(self._prompts.check_ids(ids), caller, self._manifest.outputs, chunk) for ids in sequences]
        return reading.score(self._scheduler, caller, requests)


def _default_threads(cpus: Sequence[int] | None) -> int:
    count, reason = topology.default_threads(cpus)
    logger.info("Using %d threads: %s.", count, reason)
    return count


def _describe_budget(loaded: Model) -> str:
    budget, layout = loaded.budget, loaded.manifest.layout
    assert budget is not None
    why = "" if budget.is_given else f"{loaded.source.name} is larger than the free memory. "
    paged = show_size(layout.size - layout.resident)
    held = f"a pool of {show_size(budget.pool_bytes)} for {paged} of weights" if budget.pool_bytes else "all weights"
    return f"{why}A budget of {show_size(budget.memory)} holds {held}, and a context of {budget.context:,} tokens."
