"""Answers each row of a file of prompts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature, TensorSpec
from woodstar.llm import internals
from woodstar.llm.api import LLM
from woodstar.llm.questions import Question
from woodstar.llm.results import Completion
from woodstar.progress import Bar
from woodstar.ranking.batch.fields import Field
from woodstar.ranking.batch.files import open_table
from woodstar.ranking.batch.json_table import JsonChunk, JsonTable
from woodstar.ranking.batch.running import Results, Runner
from woodstar.ranking.batch.scoring import Job, kept_fields, require_other_output
from woodstar.ranking.batch.table import TEXT, Chunk, Places, Table, even_cells
from woodstar.ranking.batch.writers import Writer, open_writer
from woodstar.ranking.requests import choose_outputs, show_names

PART_ROWS = 64  # twice what a step decodes, so that short answers make room for others

_OUTPUTS: dict[str, tuple[str, Callable[[Completion], object]]] = {
    "text": (TEXT, lambda done: done.text.encode()),
    "reasoning": (TEXT, lambda done: (done.reasoning or "").encode()),
    "finish_reason": (TEXT, lambda done: done.finish_reason.encode()),
    "prompt_tokens": ("int64", lambda done: done.usage.prompt_tokens),
    "completion_tokens": ("int64", lambda done: done.usage.completion_tokens),
}
_SPECS = {name: TensorSpec(name, dtype, (None,)) for name, (dtype, _) in _OUTPUTS.items()}


def answer_file(
    runner: Runner[LLM],
    job: Job,
    fallback: Callable[[Sequence[TensorSpec]], Writer],
    files: Sequence[Path],
    *,
    raw: bool,
    system: str | None,
    options: Mapping[str, Any],
) -> None:
    """`options` are those of `LLM.generate`. `files` are the model's."""
    names = choose_outputs(Signature("", (), tuple(_SPECS.values())), job.outputs or _SPECS)
    outputs = [_SPECS[name] for name in names]
    if job.columns.keys() - {"prompt"} or len(job.columns.get("prompt", "x")) != 1:
        raise WoodstarError("For a language model, --columns can only be prompt=COLUMN.")
    (wanted,) = job.columns.get("prompt", ["prompt"])
    require_other_output(job, files)
    with ExitStack() as stack:
        table = stack.enter_context(open_table(job.input, [wanted], job.text))
        read, kept = _reader(table, wanted, raw), kept_fields(table, job.keep, outputs)
        specs = [*(each.spec for each in kept), *outputs]
        writer = stack.enter_context(open_writer(job.output, specs)) if job.output else fallback(specs)
        bar, shown = stack.enter_context(Bar("Answering", table.total, unit=table.progress_unit)), 0

        def parts() -> Iterator[tuple[tuple[Chunk, int], object]]:
            while len(chunk := table.read(job.batch_size or PART_ROWS)):
                yield (chunk, table.done), (read(chunk), chunk.places())

        for (chunk, done), results in runner.run(partial(_answer, raw, system, dict(options)), parts(), files):
            writer.write({each.spec.name: each.read(chunk) for each in kept} | results)
            bar.advance(done - shown)
            shown = done
        if not job.output:
            writer.finish()


def _reader(table: Table, wanted: str, raw: bool) -> Callable[[Chunk], list[Any]]:
    """Each row gives a text, or a conversation."""
    if isinstance(table, JsonTable) and wanted not in table.columns and "messages" in table.columns and not raw:
        return lambda chunk: [row.get("messages") for row in chunk.plain_rows()] if isinstance(chunk, JsonChunk) else []
    column = table.find(wanted)
    if column is None:
        raise WoodstarError(
            f"{table.name} has no column {wanted!r}. Its columns are {show_names(table.columns)}. "
            "--columns prompt=COLUMN takes the prompts from another."
        )
    field = Field(TensorSpec(wanted, TEXT, (None,)), (column,))
    return lambda chunk: field.read(chunk).values.tolist()


def _answer(
    raw: bool, system: str | None, options: Mapping[str, Any], llm: LLM, part: tuple[list[Any], Places]
) -> Results:
    def question(prompt: Any) -> Question:
        try:
            prompt = prompt.decode() if isinstance(prompt, bytes) else prompt
        except UnicodeDecodeError:
            raise WoodstarError("The prompt is not UTF-8 text.") from None
        if not prompt:
            raise WoodstarError("The prompt is blank.")
        if raw:
            return internals.questions(llm).of_text(prompt, options)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if system is not None and isinstance(messages, list):
            messages = [{"role": "system", "content": system}, *messages]
        return internals.questions(llm).of_chat(messages, options)

    (prompts, places), questions = part, []
    for row, prompt in enumerate(prompts):
        try:
            questions.append(question(prompt))
        except WoodstarError as error:
            raise WoodstarError(f"{places.table}, {places.of(row)}: {error}") from None
    answers = internals.complete(llm, questions)
    return {
        name: even_cells(np.array(list(map(read, answers)), object if dtype == TEXT else dtype))
        for name, (dtype, read) in _OUTPUTS.items()
    }
