"""`woodstar compile`"""

from typing import Annotated

from typer import Option, Typer

from woodstar.cli import output
from woodstar.cli.options import DisabledPasses, OpsFiles, RankingModel
from woodstar.progress import note

app = Typer()


@app.command("compile")
def compile_model(
    model: RankingModel,
    *,
    emit_ir: Annotated[bool, Option("--emit-ir", help="Print the IR after the passes, and cache nothing.")] = False,
    explain: Annotated[bool, Option("--explain", help="Print what each pass did, and cache nothing.")] = False,
    disabled: DisabledPasses = None,
    ops: OpsFiles = None,
) -> None:
    """Compile a ranking model into the cache, so that it starts at once."""
    from woodstar.ranking.program import without_passes
    from woodstar.ranking.user_ops import read_ops
    from woodstar.store import resolve_ranking

    defined = read_ops(ops or ())
    if emit_ir or explain:
        from woodstar.ranking.building import describe

        output.write(describe(resolve_ranking(model).path, defined, disabled or (), ir=emit_ir, explain=explain) + "\n")
        return
    without_passes(disabled or ())(model, ops=defined).close()
    note(f"{model} compiles. With --ops it is not cached." if defined else f"Compiled {model}.")
