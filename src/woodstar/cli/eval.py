"""`woodstar eval`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, Typer

from woodstar.cli import output
from woodstar.cli.options import Json, ModelOptions, with_option_groups

if TYPE_CHECKING:
    from woodstar.quantize.evaluation import Estimate, Score

app = Typer()


@app.command("eval")
@with_option_groups
def evaluate_models(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="One or more language models.")],
    *,
    file: Annotated[str, Option("--text", metavar="FILE", help="The text to score; - is standard input.")],
    against: Annotated[
        str | None, Option(metavar="BASE", help="Compare with this model, at its stored precision.")
    ] = None,
    chunks: Annotated[int, Option(min=1, metavar="N", help="The most chunks, spread evenly over the text.")] = 16,
    chunk_tokens: Annotated[int, Option(min=16, metavar="N", help="Their length. Second halves are scored.")] = 512,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Plot size against divergence, as .svg, .png or .pdf.")
    ] = None,
    as_json: Json = False,
    loading: ModelOptions,
) -> None:
    """Measure a language model's quality on a text.

    That is its perplexity, and against a base its KL divergence and how often the top token is the same.
    """
    from woodstar.cli.prompts import name_of, read_prompt
    from woodstar.llm.loading import find_model
    from woodstar.quantize.evaluation import Base, Text, evaluate
    from woodstar.quantize.plot import Point, require_plotting, write_plot
    from woodstar.store.source import local_path

    if plot is not None:
        if against is None:
            raise BadParameter("it shows divergence, so it needs --against.", param_hint="'--plot'")
        require_plotting(local_path(plot))
    text, base, scores = Text(name_of(file), read_prompt(file), chunks, chunk_tokens), None, []
    for model in models:  # a mistyped name should not wait for the others' scores
        find_model(model)
    if against is not None:
        with replace(loading, quant="original", kv_type="f16", experts_per_token=None).load(against) as llm:
            base = Base(llm, text)
    for model in models:
        with loading.load(model) as llm:
            scores.append(evaluate(llm, text, base))

    if as_json:
        output.write_json({"base": base and _as_json(base.score), "models": list(map(_as_json, scores))})
    else:
        _show([base.score, *scores] if base else scores, compared=base is not None)
    if plot is not None and base:
        points = [
            Point(Path(x.name).name, x.weight_bytes, x.divergence.value, x.divergence.standard_error or 0)
            for x in scores
            if x.divergence
        ]
        write_plot(local_path(plot), {f"Against {Path(base.score.name).name}": {"": points}})


def _as_json(score: "Score") -> dict[str, object]:
    estimates = {"perplexity": score.perplexity, "kl_divergence": score.divergence, "top_agreement": score.agreement}
    facts = {"model": score.name, "weights_bytes": score.weight_bytes, "tokens": score.tokens}
    return facts | {name: estimate and estimate._asdict() for name, estimate in estimates.items()}


def _show(scores: "list[Score]", *, compared: bool) -> None:
    from woodstar.store.sizes import show_size

    def shown(estimate: "Estimate | None", form: str) -> str:
        return " ± ".join(format(number, form) for number in estimate or () if number is not None)

    rows = [
        (
            x.name,
            show_size(x.weight_bytes),
            shown(x.perplexity, ".3f"),
            shown(x.divergence, ".5f"),
            shown(x.agreement, ".1%"),
        )
        for x in scores
    ]
    table = [("Model", "Weights", "Perplexity", "KL divergence", "Same top token"), *rows]
    output.write_table([row[: None if compared else 3] for row in table], right=(1, 2, 3, 4))
    output.write(f"{output.counted(scores[0].tokens, 'token')} scored; ± is the standard error between chunks.\n")
