"""`woodstar compile`"""

from typing import Annotated

from typer import Option, Typer

from woodstar.cli import output
from woodstar.cli.options import OpsFiles, RankingModel
from woodstar.progress import note

app = Typer()


@app.command("compile")
def compile_model(
    model: RankingModel,
    *,
    emit_ir: Annotated[bool, Option("--emit-ir", help="Print the IR after the passes, and cache nothing.")] = False,
    ops: OpsFiles = None,
) -> None:
    """Compile a ranking model into the cache, so that it starts at once."""
    from woodstar.ranking import Program
    from woodstar.ranking.user_ops import read_ops
    from woodstar.store import resolve_ranking

    defined = read_ops(ops or ())
    if emit_ir:
        from woodstar.ranking.building import print_ir

        output.write(print_ir(resolve_ranking(model).path, defined).rstrip("\n") + "\n")
        return
    Program(model, ops=defined).close()
    note(f"{model} compiles. With --ops it is not cached." if defined else f"Compiled {model}.")
