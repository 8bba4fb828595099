"""`woodstar compile`"""

from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from woodstar.cli import output
from woodstar.cli.options import (
    ChatTemplate,
    ExpertsPerToken,
    Quant,
    RankingOptions,
    RoutingFile,
    SampleRows,
    TemplateVariables,
    Tokenizer,
    read_variables,
    with_option_groups,
)
from woodstar.cli.signals import unwinding_when_ended
from woodstar.progress import note

app = Typer()


@dataclass(frozen=True)
class LanguageOptions:
    quant: Quant = "auto"
    experts_per_token: ExpertsPerToken = None
    tokenizer: Tokenizer = None
    chat_template: ChatTemplate = None
    chat_template_kwargs: TemplateVariables = None
    routing: RoutingFile = None


@app.command("compile")
@with_option_groups
def compile_model(
    model: Annotated[str, Argument(metavar="MODEL", help="A language model, a ranking model, or an older bundle.")],
    *,
    bundle: Annotated[str | None, Option("--output", "-o", metavar="BUNDLE", help="The bundle to write.")] = None,
    emit_ir: Annotated[bool, Option("--emit-ir", help="Print the IR after the passes, and cache nothing.")] = False,
    explain: Annotated[bool, Option("--explain", help="Print what each pass did, and cache nothing.")] = False,
    language: LanguageOptions,
    compiling: RankingOptions,
    rows: SampleRows = None,
) -> None:
    """Write a bundle: one file that C and Python load on any CPU.

    Without -o, compile a ranking model and its generated kernels into the cache, so that it starts at once.
    """
    from woodstar.store.source import is_language_model

    if bundle is not None:
        if emit_ir or explain or rows or compiling.disabled:
            raise BadParameter(
                "it goes with none of --emit-ir, --explain, --input and --disable-pass.", param_hint="'-o'"
            )
        _write_bundle(model, bundle, language, compiling)
        return
    if language != LanguageOptions() or is_language_model(model):
        raise BadParameter("a language model is compiled into a bundle, so name one.", param_hint="'-o'")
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


def _write_bundle(model: str, bundle: str, language: LanguageOptions, compiling: RankingOptions) -> None:
    import woodstar
    from woodstar.store.sizes import show_size
    from woodstar.store.source import local_path

    recipe = compiling.recipe()
    options = asdict(language)
    options["chat_template_kwargs"] = read_variables(language.chat_template_kwargs)
    with unwinding_when_ended():
        woodstar.compile(
            model, output=bundle, ops=recipe.ops, patterns=recipe.patterns, table_type=recipe.table_type, **options
        )
    note(f"Wrote {bundle}, {show_size(local_path(bundle).stat().st_size)}.")
