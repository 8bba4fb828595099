"""Requests to measure a model with: a file's first batches, or else made-up ones."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature
from woodstar.ranking.batch.bags import find_bags, structure
from woodstar.ranking.batch.running import Runner
from woodstar.ranking.batch.scoring import BATCH_ROWS, Job, score
from woodstar.ranking.batch.writers import text_writer
from woodstar.ranking.profiling import Request
from woodstar.ranking.program import Program, choose_signature
from woodstar.ranking.requests import convert, dtype_of

MOST_REQUESTS = 64
_LIST_LENGTH = 8


class _Enough(Exception):
    pass


class _Recorder:
    """Stands in for a program, and keeps what that is asked."""

    def __init__(self, program: Program) -> None:
        self._program, self.signatures, self._files = program, program.signatures, program._files
        self.requests: list[Request] = []

    def run(self, inputs: Mapping[str, Any], **options: Any) -> dict[str, NDArray[Any]]:
        results = self._program.run(inputs, **options)
        self.requests.append(inputs)
        if len(self.requests) == MOST_REQUESTS:
            raise _Enough
        return results


class _Stand(Runner[Program]):
    """A runner's `load` must be one that can be pickled, and so can't be what gives it the recorder."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__(cast(Any, None), None)
        self.model = cast(Program, recorder)


def sample_requests(program: Program, file: str | None, batch_size: int | None, signature: str | None) -> list[Request]:
    """They are in the model's own types, so that converting them is not measured."""
    chosen, recorder = choose_signature(program.signatures, signature), _Recorder(program)
    if file is None:
        try:
            recorder.run(_made_up(chosen, batch_size or BATCH_ROWS), signature=signature)
        except WoodstarError as error:
            raise WoodstarError(f"The model refuses made-up rows, so give it real ones with --input. {error}") from None
    else:
        job = Job(file, signature=signature, batch_size=batch_size)
        with suppress(_Enough):
            score(_Stand(recorder), job, lambda specs: text_writer("jsonl", specs, lambda _: None))
        if not recorder.requests:
            raise WoodstarError(f"{file} has no rows.")
    specs = {spec.name: spec for spec in chosen.inputs}
    return [{name: convert(x, specs[name]).copy() for name, x in each.items()} for each in recorder.requests]


def _made_up(chosen: Signature, rows: int) -> Request:
    """Every id is 0 and every string empty, since nothing tells which others are valid."""
    bags = find_bags(chosen, ())
    lists = {name for bag in bags for name in (bag.values, bag.weights)}
    request: dict[str, Any] = {}
    for spec in (spec for spec in chosen.inputs if spec.default is None):
        first = rows * _LIST_LENGTH if spec.name in lists else rows
        shape = [x if isinstance(x, int) else _LIST_LENGTH if axis else first for axis, x in enumerate(spec.shape)]
        dtype = dtype_of(spec)
        request[spec.name] = np.full(shape, {"O": b"", "f": 1}.get(dtype.kind, 0), dtype)
    for bag in bags:
        request |= structure(bag, np.full(rows, _LIST_LENGTH))
    return request
