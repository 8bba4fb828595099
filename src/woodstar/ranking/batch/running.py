"""Runs a job's parts, for either kind of model, and keeps their results until the output is whole.

A part's results are saved under a hash of the part, the model and the options. So a job that is started again takes
what still applies, and computes the rest. The output is always written from its first row, and so has each row once.
"""

import hashlib
import io
import pickle
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from time import monotonic
from typing import Any, Generic, Self, TypeAlias, TypeVar

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.whole_file import write_whole
from woodstar.progress import note
from woodstar.ranking.batch.table import Cells
from woodstar.store.fingerprints import build_hash, file_identity

Model = TypeVar("Model")
Kept = TypeVar("Kept")
Results: TypeAlias = dict[str, Cells]

UNSAVED_SECONDS = 2.0  # a job that ends sooner leaves nothing behind, and one that goes on loses no more than this


class Runner(Generic[Model]):
    """In this process. `load` gives the model and `work` a part's results; both can be pickled, and so can a part."""

    window = 1  # how many parts are computed at once

    def __init__(self, load: Callable[[], Model], output: str | None) -> None:
        self._load = load
        self._folder = None if output is None else Path(output).parent / f".{Path(output).name}.parts"

    @cached_property
    def model(self) -> Model:
        return self._load()

    def run(
        self, work: Callable[[Model, Any], Results], parts: Iterable[tuple[Kept, Any]], files: Iterable[Path]
    ) -> Iterator[tuple[Kept, Results]]:
        """In order, each with what came beside its part. `files` are those that the results depend on."""
        job = repr((build_hash(), [(file, file_identity(file)) for file in files])).encode()
        job += _spelled((self._load, work))
        remaining, start, is_resumed = iter(parts), monotonic(), False
        while window := list(islice(remaining, self.window)):
            is_saving = self._folder is not None and (monotonic() - start >= UNSAVED_SECONDS or self._folder.exists())
            results = {
                at: saved for at, (_, part) in enumerate(window) if is_saving and (saved := self._read(job, part))
            }
            if results and not is_resumed:
                note(f"Resuming with the results in {self._folder}.")
                is_resumed = True
            missing = {at: part for at, (_, part) in enumerate(window) if at not in results}
            for at, computed in self._compute(work, missing) if missing else ():
                results[at] = computed
                if is_saving or monotonic() - start >= UNSAVED_SECONDS:
                    self._save(job, missing[at], computed)
            yield from ((kept, results[at]) for at, (kept, _) in enumerate(window))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if self._folder is not None and kind is None:
            shutil.rmtree(self._folder, ignore_errors=True)
        elif self._folder is not None and self._folder.is_dir():
            note(f"The results so far are in {self._folder}. The same command resumes from them.")

    def _compute(
        self, work: Callable[[Model, Any], Results], parts: Mapping[int, Any]
    ) -> Iterator[tuple[int, Results]]:
        """In any order."""
        return ((at, work(self.model, part)) for at, part in parts.items())

    def _path(self, job: bytes, part: object) -> Path:
        assert self._folder is not None
        return self._folder / f"{hashlib.sha256(job + _spelled(part)).hexdigest()}.npz"

    def _read(self, job: bytes, part: object) -> Results | None:
        try:
            return _decoded(self._path(job, part).read_bytes())
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):  # a crash can damage a file
            return None

    def _save(self, job: bytes, part: object, results: Results) -> None:
        if self._folder is not None:
            try:
                self._folder.mkdir(exist_ok=True)
            except OSError as error:
                raise WoodstarError(f"{self._folder} can't be written: {error.strerror}.") from None
            write_whole(self._path(job, part), _encoded(results), disposable=True)


def _spelled(value: object) -> bytes:
    """Equal values give equal bytes, whichever of their parts are one object."""
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True
    pickler.dump(value)
    return file.getvalue()


def _encoded(results: Results) -> bytes:
    """Without pickle, since others may be able to write beside the output. Strings are their bytes and their ends."""
    arrays: dict[str, Any] = {"names": list(results)}
    for at, cells in enumerate(results.values()):
        arrays |= {f"counts{at}": cells.counts, f"values{at}": cells.values}
        if cells.values.dtype == object:
            strings: Sequence[bytes] = cells.values.tolist()
            arrays[f"values{at}"] = np.frombuffer(b"".join(strings), np.uint8)
            arrays[f"ends{at}"] = np.cumsum([0, *map(len, strings)])
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _decoded(data: bytes) -> Results:
    results = {}
    with np.load(io.BytesIO(data)) as arrays:
        for at, name in enumerate(arrays["names"].tolist()):
            values = arrays[f"values{at}"]
            if f"ends{at}" in arrays:
                text = values.tobytes()
                values = np.array([text[start:end] for start, end in pairwise(arrays[f"ends{at}"].tolist())], object)
            results[name] = Cells(values, arrays[f"counts{at}"])
    return results
