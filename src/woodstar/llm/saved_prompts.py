"""`--prompt-cache`: a prompt's state in a file, for the next process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.source_file import SourceFile
from woodstar.llm import internals
from woodstar.llm.api import LLM
from woodstar.llm.requests import Generation
from woodstar.progress import Bar, note
from woodstar.runtime import _native
from woodstar.store import Source, cache


@contextmanager
def saved_in(llm: LLM, path: Path) -> Iterator[None]:
    """A prompt that is read meanwhile starts from the file's state, and replaces it. A failure to save comes last."""
    scheduler, name, failures = internals.scheduler(llm), os.fsencode(path), []
    model = internals.bundle_checksum(llm) or _native.checksum(
        _content_checksum(internals.source(llm)), np.frombuffer(internals.manifest(llm).plan, np.uint8)
    )
    if os.path.lexists(path):
        sequence = scheduler.store.new_sequence()
        try:
            scheduler.offer_prefix(scheduler.store.restore(name, model, sequence, llm.context), sequence)
        except WoodstarError as error:
            note(f"{error} The prompt is read again.")
        sequence.close()

    def save(request: Generation) -> None:
        assert request.sequence is not None
        try:
            if request.cached + 1 < request.prompt_length:
                scheduler.store.save(name, model, request.sequence, request.tokens)
        except WoodstarError as error:
            failures.append(error)

    scheduler.after_prompt = save
    try:
        yield
    finally:
        scheduler.after_prompt = None
    if failures:
        raise WoodstarError(f"The prompt is not saved. {failures[0]}")


def _content_checksum(source: Source) -> int:
    """Of the model's files, so that it holds for a copy of them. It is worked out once, and then cached."""
    entry = cache.Entry("checksum", source)
    if cached := entry.read():
        return int(cached, 16)
    files, checksum = [SourceFile(path) for path in source.files], 0
    with Bar("Identifying the weights", sum(file.size for file in files)) as bar:
        for file in files:
            for piece in file.pieces(0, file.size):
                checksum = _native.checksum(checksum, piece)
                bar.advance(len(piece))
    with suppress(cache.Unavailable):
        entry.save(f"{checksum:016x}".encode())
    return checksum
