"""What `bench`, `--profile` and `compile --table-type` print for a ranking model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np

from woodstar.cli import output
from woodstar.cli.options import RankingOptions
from woodstar.cli.profiles import cost_table
from woodstar.progress import note
from woodstar.ranking.batch.samples import sample_requests
from woodstar.ranking.profiling import Request, latencies, profiled
from woodstar.ranking.ranker import Ranker
from woodstar.ranking.requests import choose_signature
from woodstar.runtime import _native
from woodstar.store.sizes import show_size

_RUN_SECONDS = 0.3


@contextmanager
def showing_profile(ranker: Ranker, *, wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    with profiled(ranker) as profile:
        yield
    note(cost_table("Kernel", profile.stages))


def bench_ranking(
    ranker: Ranker,
    file: str | None,
    *,
    batch_size: int | None,
    signature: str | None,
    repetitions: int,
    profile: bool,
    as_json: bool,
) -> None:
    requests = sample_requests(ranker, file, batch_size, signature)
    if file is None:
        note("The rows are made up, and every id is 0. For the real cost of lookups, give rows with --input.")
    ranker.wait()
    rows = float(np.mean([_rows(ranker, request, signature) for request in requests]))
    times = np.array(latencies(ranker, requests, _RUN_SECONDS * repetitions, signature))
    median, slow, worst = np.percentile(times, [50, 99, 100]).tolist()
    level, threads = _native.kernel_levels()[-1], ranker.threads
    facts: dict[str, object] = {"model": ranker.name, "threads": threads, "kernel_level": level, "requests": len(times)}
    facts |= {"rows_per_request": rows, "rows_per_second": (rate := rows / float(times.mean()))}
    facts |= {"seconds": {"median": median, "p99": slow, "worst": worst}}
    if profile:
        with profiled(ranker) as costs:
            count = len(latencies(ranker, requests, _RUN_SECONDS, signature))
        facts["profile"] = {"requests": count, **asdict(costs)}
    if as_json:
        output.write_json(facts)
        return
    output.write(f"{ranker.name}: {output.counted(threads, 'thread')}, kernel level {level}, {len(times):,} requests\n")
    figures = f"{rows:,.0f}", f"{rate:,.0f}", *(f"{1e3 * seconds:,.3f}" for seconds in (median, slow, worst))
    output.write_table([("Rows a request", "Rows/s", "Median ms", "99% ms", "Worst ms"), figures], right=range(5))
    if profile:
        note(cost_table(f"Kernel, {output.counted(count, 'request')}", costs.stages))


def _rows(ranker: Ranker, request: Request, signature: str | None) -> int:
    first = choose_signature(ranker.signatures, signature).outputs[0].name
    return len(np.atleast_1d(ranker.run(request, signature=signature)[first]))


def compare_tables(model: str, narrow: Ranker, options: RankingOptions, file: str | None) -> None:
    """With the model as it is."""
    with replace(options, table_type="auto").load(model) as exact:
        output.write(f"Weights: {show_size(exact.weight_bytes)}, and {show_size(narrow.weight_bytes)} ")
        output.write(f"with tables in {options.table_type}.\n")
        if file is None:
            note("To see how much that changes the scores, give some rows with --input.")
            return
        pairs = [(exact.run(request), narrow.run(request)) for request in sample_requests(exact, file, None, None)]
    rows = [("Output", "Values", "Changed", "Mean difference", "Largest")]
    for name in pairs[0][0]:
        before, after = (np.concatenate([pair[side][name].ravel() for pair in pairs]) for side in (0, 1))
        changed = (before != after) & ((before == before) | (after == after))  # NaN stays NaN
        sizes = np.abs(np.subtract(after, before, dtype=float))[changed] if before.dtype.kind in "fiu" else np.zeros(0)
        figures = f"{sizes.sum() / max(before.size, 1):.2g}", f"{sizes.max(initial=0):.2g}"
        rows.append((name, f"{before.size:,}", f"{changed.sum():,}", *figures))
    output.write_table(rows, right=range(1, 5))
