"""`woodstar compile`"""

from typing import Annotated

from typer import BadParameter, Option, Typer

from woodstar.cli import output
from woodstar.cli.options import RankingModel, RankingOptions, SampleRows, with_option_groups
from woodstar.progress import note

app = Typer()


@app.command("compile")
@with_option_groups
def compile_model(
    model: RankingModel,
    *,
    emit_ir: Annotated[bool, Option("--emit-ir", help="Print the IR after the passes, and cache nothing.")] = False,
    explain: Annotated[bool, Option("--explain", help="Print what each pass did, and cache nothing.")] = False,
    compiling: RankingOptions,
    rows: SampleRows = None,
) -> None:
    """Compile a ranking model and its generated kernels into the cache, so that it starts at once."""
    if rows and (compiling.table_type == "auto" or emit_ir or explain):
        raise BadParameter("it only shows what --table-type does to the scores.", param_hint="'--input'")
    if emit_ir or explain:
        from woodstar.ranking.building import describe
        from woodstar.ranking.choices import stored_choices
        from woodstar.store import resolve_ranking

        source = resolve_ranking(model)
        output.write(
            describe(source.path, compiling.recipe(), stored_choices(source), ir=emit_ir, explain=explain) + "\n"
        )
        return
    with compiling.load(model) as program:
        program.wait()
        uncached = "--ops" if compiling.ops else "--patterns" if compiling.patterns else None
        note(f"{model} compiles. With {uncached} it is not cached." if uncached else f"Compiled {model}.")
        if compiling.table_type != "auto":
            from woodstar.cli.ranking_reports import compare_tables

            compare_tables(model, program, compiling, rows)
