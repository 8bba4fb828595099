"""Runs a model over a file of rows, a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature, TensorSpec
from woodstar.formats.whole_file import require_not_among
from woodstar.progress import Bar
from woodstar.ranking.batch.bags import find_bags
from woodstar.ranking.batch.comparing import Comparison, Report
from woodstar.ranking.batch.fields import Field
from woodstar.ranking.batch.files import open_table
from woodstar.ranking.batch.layout import Layout
from woodstar.ranking.batch.npz_table import NpzTable
from woodstar.ranking.batch.running import Results, Runner
from woodstar.ranking.batch.table import Cells, Chunk, Indices, Places, Table, TextOptions, even_cells
from woodstar.ranking.batch.writers import NpzWriter, Writer, open_writer
from woodstar.ranking.ranker import Ranker
from woodstar.ranking.requests import choose_outputs, choose_signature, show_names

BATCH_ROWS = 256
CHUNK_ROWS = 4096  # read at a time, so that rows of one length find each other

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Job:
    """The options of `woodstar predict`."""

    input: str
    output: str | None = None
    expect: str | None = None
    tolerance: float = 1e-5
    signature: str | None = None
    outputs: Sequence[str] = ()
    keep: Sequence[str] = ()
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    bags: Sequence[str] = ()
    batch_size: int | None = None
    text: TextOptions = field(default_factory=TextOptions)


def score(
    runner: Runner[Ranker], job: Job, fallback: Callable[[Sequence[TensorSpec]], Writer], files: Sequence[Path] = ()
) -> Report | None:
    """The results go to `fallback` if the job neither saves nor compares them. `files` define the user's ops."""
    ranker = runner.model
    signature = choose_signature(ranker.signatures, job.signature)
    by_name = {spec.name: spec for spec in signature.outputs}
    outputs = [by_name[name] for name in choose_outputs(signature, job.outputs or by_name)]
    require_other_output(job, files)
    with ExitStack() as stack:
        table = stack.enter_context(open_table(job.input, _likely_columns(signature, job), job.text))
        kept = kept_fields(table, job.keep, outputs)
        specs = [*(each.spec for each in kept), *outputs]
        writer = stack.enter_context(open_writer(job.output, specs)) if job.output else None
        comparison = None
        if job.expect:
            wanted = [name for spec in outputs for name in (spec.name, f"{spec.name}[0]")]
            saved = stack.enter_context(open_table(job.expect, wanted, replace(job.text, spaces="keep")))
            comparison = Comparison(saved, outputs, job.tolerance)
        elif writer is None:
            writer = fallback(specs)

        scorer = _Scorer(ranker, signature, [spec.name for spec in outputs], job)
        if isinstance(table, NpzTable) and _is_one_request(table, signature, outputs, job):
            scorer.run_whole(table, kept, writer, comparison)
        else:
            for chunk, results in scorer.run_rows(table, runner, [*ranker.files, *files]):
                if writer:
                    writer.write({each.spec.name: each.read(chunk) for each in kept} | results)
                if comparison:
                    comparison.add(results, chunk.place)
        if writer and not job.output:
            writer.finish()
        return comparison.finish() if comparison else None


def read_requests(signature: Signature, job: Job) -> Iterator[dict[str, NDArray[Any]]]:
    """Those that `score` would run."""
    with open_table(job.input, _likely_columns(signature, job), job.text) as table:
        if isinstance(table, NpzTable) and _is_one_request(table, signature, signature.outputs, job):
            yield table.whole({spec.name: table.find(spec.name) for spec in signature.inputs})
            return
        layout, most = _lay_out(table, signature, job)
        for chunk in _chunks(table, most):
            cells = layout.read(chunk)
            yield from (layout.request(cells, rows) for rows in layout.batches(cells, len(chunk), most))


def require_other_output(job: Job, files: Sequence[Path]) -> None:
    if job.output:
        require_not_among(Path(job.output), (Path(file) for file in (job.input, job.expect, *files) if file))


def _is_one_request(table: NpzTable, signature: Signature, outputs: Sequence[TensorSpec], job: Job) -> bool:
    """It is cut up if the job says so, or if it is long and the signature shows that its first axis is the rows."""
    if job.batch_size is not None:
        return False
    sizes = {spec.shape[0] if spec.shape else 0 for spec in (*signature.inputs, *outputs)}
    if len(sizes) > 1 or isinstance(sizes.pop(), int) or find_bags(signature, ()):
        return True
    columns = [table.find(spec.name) for spec in signature.inputs]
    return table.total <= CHUNK_ROWS or any(table.shape_of(each)[:1] != (table.total,) for each in columns if each)


def _lay_out(table: Table, signature: Signature, job: Job) -> tuple[Layout, int]:
    """Also the most rows in a request."""
    bags = find_bags(signature, job.bags)
    if bags and isinstance(table, NpzTable):
        raise WoodstarError(f"{table.name} can't be cut into batches, since {bags[0].name!r} has a list for each row.")
    layout = Layout(table, signature, bags, job.columns)
    return layout, layout.most_rows() or job.batch_size or BATCH_ROWS


def _chunks(table: Table, most: int) -> Iterator[Chunk]:
    while len(chunk := table.read(-(-CHUNK_ROWS // most) * most, most)):
        yield chunk


def _likely_columns(signature: Signature, job: Job) -> list[str]:
    names = [each.name for spec in signature.inputs for each in (spec, *spec.features)]
    names += [bag.name for bag in find_bags(signature, job.bags)]
    return [*names, *(f"{name}[0]" for name in names), *(each for given in job.columns.values() for each in given)]


def kept_fields(table: Table, names: Sequence[str], outputs: Sequence[TensorSpec]) -> list[Field]:
    fields = []
    for name in dict.fromkeys(names):
        column = table.find(name)
        if column is None:
            raise WoodstarError(f"{table.name} has no column {name!r} to keep. It has {show_names(table.columns)}.")
        if any(spec.name == name for spec in outputs):
            raise WoodstarError(f"The column {name!r} can't be kept, since an output has the same name.")
        fields.append(Field(TensorSpec(name, table.type_of(column), (None,)), (column,)))
    return fields


@dataclass(frozen=True)
class _Scorer:
    ranker: Ranker
    signature: Signature
    outputs: Sequence[str]
    job: Job

    def run_whole(
        self, table: NpzTable, kept: Sequence[Field], writer: Writer | None, comparison: Comparison | None
    ) -> None:
        """The arrays are the inputs as they are, so the results need not have rows."""
        if self.job.bags or self.job.columns:
            raise WoodstarError(
                f"{table.name} holds a request's tensors as they are. --bag and --columns do not apply."
            )
        columns = {spec.name: table.find(spec.name) for spec in self.signature.inputs}
        arrays = table.whole(columns | {each.spec.name: each.columns[0] for each in kept})
        try:
            results = self._run({name: arrays[name] for name in columns if name in arrays})
        except WoodstarError as error:
            raise WoodstarError(f"{table.name}: {error}") from None
        copies = {each.spec.name: arrays[each.spec.name] for each in kept}
        results = {name: x.astype(object) if x.dtype.kind in "SU" else x for name, x in copies.items()} | results
        if isinstance(writer, NpzWriter):
            for name, array in results.items():
                writer.append(name, array)
            writer = None
        if writer or comparison:
            by_row = _by_row(results, len(np.atleast_1d(results[self.outputs[0]])))
            if writer:
                writer.write(by_row)
            if comparison:
                comparison.add(by_row, lambda row: f"row {row + 1}")

    def run_rows(
        self, table: Table, runner: Runner[Ranker], files: Sequence[Path]
    ) -> Iterator[tuple[Chunk, dict[str, Cells]]]:
        layout, most = _lay_out(table, self.signature, self.job)
        parts = (((chunk, table.done), (layout.read(chunk), chunk.places())) for chunk in _chunks(table, most))
        with Bar("Scoring", table.total, unit=table.progress_unit) as bar:
            shown, work = 0, partial(_score_part, self.signature, self.outputs, layout, most)
            for (chunk, done), results in runner.run(work, parts, files):
                yield chunk, results
                bar.advance(done - shown)
                shown = done

    def run_batch(self, layout: Layout, cells: Mapping[str, Cells], rows: Indices, places: Places) -> dict[str, Cells]:
        try:
            results = self._run(layout.request(cells, rows))
        except WoodstarError as error:
            if len(rows) > 1 and layout.most_rows() is None:
                for half in np.array_split(rows, 2):  # to find the row at fault
                    self.run_batch(layout, cells, half, places)
            place = places.of(rows[0]) + (" and the rest of its batch" if len(rows) > 1 else "")
            raise WoodstarError(f"{places.table}, {place}: {error}") from None
        return _by_row(results, len(rows))

    def _run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        return self.ranker.run(inputs, signature=self.signature.name, outputs=self.outputs)


def _score_part(
    signature: Signature,
    outputs: Sequence[str],
    layout: Layout,
    most: int,
    ranker: Ranker,
    part: tuple[Results, Places],
) -> Results:
    (cells, places), scorer = part, _Scorer(ranker, signature, outputs, Job(""))
    batches = list(layout.batches(cells, len(places.numbers), most))
    results = [scorer.run_batch(layout, cells, rows, places) for rows in batches]
    order = np.argsort(np.concatenate(batches))
    return {name: _joined([each[name] for each in results]).take(order) for name in outputs}


def _by_row(results: Arrays, rows: int) -> dict[str, Cells]:
    cells = {}
    for name, array in results.items():
        if np.atleast_1d(array).shape[0] != rows:
            raise WoodstarError(
                f"{name!r} has the shape {list(array.shape)} for {rows:,} rows, so it has no value for each row. "
                "Choose the outputs with --outputs, or use NPZ files for both the input and the output."
            )
        cells[name] = even_cells(np.atleast_1d(array))
    return cells


def _joined(parts: Sequence[Cells]) -> Cells:
    return Cells(np.concatenate([part.values for part in parts]), np.concatenate([part.counts for part in parts]))
