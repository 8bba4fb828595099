"""`woodstar predict`"""

import io
import math
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option, Typer

from woodstar.cli import output
from woodstar.cli.checks import check_number, check_texts, refuse_for, refuse_given
from woodstar.cli.options import (
    ModelOptions,
    RankingOptions,
    SamplingOptions,
    SignatureName,
    System,
    TemplateOptions,
    with_option_groups,
)
from woodstar.errors import WoodstarError

if TYPE_CHECKING:
    from woodstar.ranking.batch.comparing import Report
    from woodstar.ranking.batch.running import Runner

app = Typer()


@app.command()
@with_option_groups
def predict(
    invocation: Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A ranking model, or a language model.")],
    *,
    source: Annotated[
        str, Option("--input", metavar="FILE", help="CSV, JSON Lines, NPZ or Parquet. - is CSV on standard input.")
    ],
    target: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="By default, CSV on standard output.")
    ] = None,
    expect: Annotated[
        str | None, Option(metavar="FILE", help="Compare with these saved outputs, and fail if they differ.")
    ] = None,
    tolerance: Annotated[
        float,
        Option(
            min=0,
            metavar="X",
            callback=check_number,
            help="The largest difference that --expect allows; relative beyond 1.",
        ),
    ] = 1e-5,
    signature: SignatureName = None,
    outputs: Annotated[
        list[str] | None, Option(metavar="NAME,...", callback=check_texts, help="Only these of the model's outputs.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN,...", callback=check_texts, help="Copy these columns to the output.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="INPUT=COLUMN,...", callback=check_texts, help="Take an input from these columns. May be repeated."
        ),
    ] = None,
    bag: Annotated[
        list[str] | None,
        Option(metavar="VALUES:ROLE=INPUT", help="Inputs that carry a list for each row: 'ids_*:offsets=starts_*'."),
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="The most rows in a request; by default 256, or 64 prompts.")
    ] = None,
    decimal_comma: Annotated[bool, Option("--decimal-comma", help="Numbers in CSV are written as 1,5.")] = False,
    spaces: Annotated[
        Literal["keep", "trim"] | None, Option(help="What to do with spaces around a string in CSV.")
    ] = None,
    compiling: RankingOptions,
    profile: Annotated[bool, Option("--profile", help="Show where a ranking model's time went.")] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Compute on a running Ray cluster: auto, or its head's HOST:PORT.")
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Continue each prompt as it is, with no chat template.")] = False,
    system: System = None,
    template: TemplateOptions,
    loading: ModelOptions,
    sampling: SamplingOptions,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines, or with --expect the report as JSON.")] = False,
) -> None:
    """Run a model on each row of a file.

    A ranking model scores the rows, and a language model answers their prompts.
    """
    if expect is None:
        refuse_given(invocation, "it goes with --expect.", "tolerance")
        if target is not None:
            refuse_given(invocation, "the ending of -o's file chooses the format.", "as_json")
    if ray is not None and target is None and expect is None:
        raise BadParameter("it needs -o FILE, since Ray prints its own messages.", param_hint="'--ray'")
    if ray is not None and profile:
        raise BadParameter("it can't see into Ray's workers.", param_hint="'--profile'")
    if not all(name and given for name, _, given in (each.partition("=") for each in columns or ())):
        raise BadParameter("write it as INPUT=COLUMN or INPUT=COLUMN,COLUMN.", param_hint="'--columns'")

    from woodstar.ranking.batch.scoring import Job, score
    from woodstar.ranking.batch.table import TextOptions
    from woodstar.ranking.batch.writers import text_writer
    from woodstar.store.source import from_anywhere, is_language_model, local_path

    is_language = is_language_model(model)
    if is_language:
        refuse_for(invocation, "language", "expect", "signature", "bag", "profile", RankingOptions)
        if raw:
            refuse_given(invocation, "--raw has no chat template.", "system", TemplateOptions)
    else:
        refuse_for(
            invocation, "ranking", "raw", "system", TemplateOptions, ModelOptions, SamplingOptions, but="threads"
        )

    job = Job(
        source,
        output=target,
        expect=expect,
        tolerance=tolerance,
        signature=signature,
        outputs=_names(outputs),
        keep=_names(keep),
        columns={name: given.split(",") for name, _, given in (each.partition("=") for each in columns or ())},
        bags=bag or (),
        batch_size=batch_size,
        text=TextOptions(decimal_comma, spaces),
    )
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # a kept key must survive any locale
    fallback = partial(text_writer, "jsonl" if as_json else "csv", put=output.write)
    files = [
        local_path(file)
        for file in (*(compiling.ops or ()), *(compiling.patterns or ()), loading.chat_template)
        if file
    ]
    if ray is not None:  # its workers have folders of their own, and a core each unless they are told otherwise
        ops, patterns = (list(map(from_anywhere, each or ())) for each in (compiling.ops, compiling.patterns))
        model, compiling = from_anywhere(model), replace(compiling, ops=ops, patterns=patterns)
        paths = {
            name: from_anywhere(path)
            for name in ("tokenizer", "chat_template", "routing")
            if (path := getattr(loading, name))
        }
        loading = replace(loading, threads=loading.threads or 1, **paths)  # type: ignore[arg-type]
    if is_language:
        from woodstar.llm.loading import find_model
        from woodstar.llm.prompt_files import answer_file

        files += find_model(model).files
        options = {**sampling.keywords(), "chat_template_kwargs": template.variables()}
        with _runner(partial(loading.load, model), target, ray, loading.threads) as runner:
            answer_file(runner, job, fallback, files, raw=raw, system=system, options=options)
        return
    from woodstar.cli.ranking_reports import showing_profile

    load = partial(compiling.load, model, loading.threads)
    with (
        _runner(load, target, ray, loading.threads) as runner,
        runner.model,
        showing_profile(runner.model, wanted=profile),
    ):
        report = score(runner, job, fallback, files)
    if report is not None:
        (_write_json if as_json else _print)(report)
        if report.rows_beyond:
            raise WoodstarError(
                f"{output.counted(report.rows_beyond, 'row')} of {report.rows:,} did not match {expect}."
            )


def _runner(load: Callable[[], Any], target: str | None, ray: str | None, threads: int | None) -> "Runner[Any]":
    from woodstar.ranking.batch.running import Runner
    from woodstar.ranking.extra import needing_extra

    if ray is None:
        return Runner(load, target)
    with needing_extra("--ray"):
        from woodstar.serve.ray_data import RayRunner
    return RayRunner(load, target, ray, threads or 1)


def _names(given: list[str] | None) -> list[str]:
    return [name for each in given or () for name in each.split(",")]


def _print(report: "Report") -> None:
    matching = report.rows - report.rows_beyond
    output.write(f"{matching:,} of {output.counted(report.rows, 'row')} within {report.tolerance:g}.\n")
    if report.worst:
        rows = [(miss.place, miss.output, miss.found, miss.expected, f"{miss.difference:.2g}") for miss in report.worst]
        output.write_table([("Worst", "Output", "Woodstar", "Expected", "Difference"), *rows], right=(2, 3, 4))


def _write_json(report: "Report") -> None:
    worst = [asdict(miss) | ({"difference": None} if math.isinf(miss.difference) else {}) for miss in report.worst]
    output.write_json(asdict(report) | {"worst": worst})
