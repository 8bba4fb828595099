"""`woodstar compile`"""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option, Typer

from woodstar.cli import output
from woodstar.cli.checks import refuse_for, refuse_given
from woodstar.cli.options import (
    ChatTemplate,
    ExpertsPerToken,
    Quant,
    RankingOptions,
    RoutingFile,
    SampleRows,
    TemplateOptions,
    Tokenizer,
    with_option_groups,
)
from woodstar.progress import note

app = Typer()


@dataclass(frozen=True)
class LanguageOptions:
    quant: Quant = "auto"
    experts_per_token: ExpertsPerToken = None
    tokenizer: Tokenizer = None
    chat_template: ChatTemplate = None
    routing: RoutingFile = None


@app.command("compile")
@with_option_groups
def compile_model(
    invocation: Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A language model, a ranking model, or an older bundle.")],
    *,
    bundle: Annotated[str | None, Option("--output", "-o", metavar="BUNDLE", help="The bundle to write.")] = None,
    emit_ir: Annotated[bool, Option("--emit-ir", help="Print the IR after the passes, and cache nothing.")] = False,
    explain: Annotated[bool, Option("--explain", help="Print what each pass did, and cache nothing.")] = False,
    language: LanguageOptions,
    template: TemplateOptions,
    compiling: RankingOptions,
    rows: SampleRows = None,
) -> None:
    """Write a bundle: one file that C and Python load on any CPU.

    Without -o, compile a ranking model and its generated kernels into the cache, so that it starts at once.
    """
    from woodstar.store.source import is_language_model, is_ranking_model

    if is_ranking_model(model):
        refuse_for(invocation, "ranking", LanguageOptions, TemplateOptions)
    elif is_language_model(model):
        if bundle is None:
            raise BadParameter("a language model is compiled into a bundle, so name one.", param_hint="'-o'")
        refuse_for(invocation, "language", RankingOptions)
    if bundle is not None:
        refuse_given(invocation, "it does not go with -o.", "emit_ir", "explain", "rows", "disabled")
        _write_bundle(model, bundle, asdict(language) | {"chat_template_kwargs": template.variables()}, compiling)
        return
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


def _write_bundle(model: str, bundle: str, language: dict[str, Any], compiling: RankingOptions) -> None:
    import woodstar
    from woodstar.store.sizes import show_size
    from woodstar.store.source import local_path

    recipe = compiling.recipe()
    woodstar.compile(
        model, output=bundle, ops=recipe.ops, patterns=recipe.patterns, table_type=recipe.table_type, **language
    )
    note(f"Wrote {bundle}, {show_size(local_path(bundle).stat().st_size)}.")
