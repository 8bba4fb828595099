"""`woodstar predict`"""

import io
import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Option, Typer

from woodstar.cli import output
from woodstar.cli.options import DisabledPasses, OpsFiles, RankingModel, Threads
from woodstar.errors import WoodstarError

if TYPE_CHECKING:
    from woodstar.ranking.batch.comparing import Report

app = Typer()


@app.command()
def predict(
    model: RankingModel,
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
        float, Option(min=0, metavar="X", help="The largest difference that --expect allows; relative beyond 1.")
    ] = 1e-5,
    signature: Annotated[str | None, Option(metavar="NAME", help="By default, serving_default.")] = None,
    outputs: Annotated[list[str] | None, Option(metavar="NAME,...", help="Only these of the model's outputs.")] = None,
    keep: Annotated[list[str] | None, Option(metavar="COLUMN,...", help="Copy these columns to the output.")] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="INPUT=COLUMN,...", help="Take an input from these columns. May be repeated.")
    ] = None,
    bag: Annotated[
        list[str] | None,
        Option(metavar="VALUES:ROLE=INPUT", help="Inputs that carry a list for each row: 'ids_*:offsets=starts_*'."),
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="The most rows in a request; by default 256.")
    ] = None,
    decimal_comma: Annotated[bool, Option("--decimal-comma", help="Numbers in CSV are written as 1,5.")] = False,
    spaces: Annotated[
        Literal["keep", "trim"] | None, Option(help="What to do with spaces around a string in CSV.")
    ] = None,
    ops: OpsFiles = None,
    disabled: DisabledPasses = None,
    threads: Threads = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines, or with --expect the report as JSON.")] = False,
) -> None:
    """Score each row of a file with a ranking model."""
    if math.isnan(tolerance):
        raise BadParameter("it is not a number.", param_hint="'--tolerance'")
    if not all(name and given for name, _, given in (each.partition("=") for each in columns or ())):
        raise BadParameter("write it as INPUT=COLUMN or INPUT=COLUMN,COLUMN.", param_hint="'--columns'")

    from woodstar.ranking.batch.scoring import Job, score
    from woodstar.ranking.batch.table import TextOptions
    from woodstar.ranking.batch.writers import text_writer
    from woodstar.ranking.program import without_passes
    from woodstar.ranking.user_ops import read_ops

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
    with without_passes(disabled or ())(model, threads=threads, ops=read_ops(ops or ())) as program:
        report = score(program, job, lambda specs: text_writer("jsonl" if as_json else "csv", specs, output.write))
    if report is not None:
        (_write_json if as_json else _print)(report)
        if report.rows_beyond:
            raise WoodstarError(
                f"{output.counted(report.rows_beyond, 'row')} of {report.rows:,} did not match {expect}."
            )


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
