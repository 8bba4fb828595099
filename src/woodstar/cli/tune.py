"""`woodstar tune`"""

from dataclasses import asdict

from typer import Typer

from woodstar.cli import output
from woodstar.cli.options import Json, RankingModel, RankingOptions, Threads, with_option_groups
from woodstar.errors import WoodstarError
from woodstar.progress import note

app = Typer()


@app.command("tune")
@with_option_groups
def tune_model(
    model: RankingModel, *, threads: Threads = None, compiling: RankingOptions, as_json: Json = False
) -> None:
    """Choose a ranking model's kernels for this CPU.

    It measures those for the model's matrix products, and keeps the quickest.
    """
    from woodstar.ranking.choices import store_choices
    from woodstar.ranking.tuning import tune
    from woodstar.runtime.blas import find_sgemm
    from woodstar.runtime.selection import ROW_CLASSES
    from woodstar.store import resolve_ranking

    with compiling.load(model, threads) as ranker:
        tuned = {str(shape): tune(shape, ranker.threads) for shape in ranker.products}
    if not tuned:
        raise WoodstarError(f"{model} has nothing to tune: it is a bundle, or has no product with constant weights.")
    store_choices(resolve_ranking(model), {shape: each.methods for shape, each in tuned.items()})
    if not find_sgemm():
        note("No BLAS was tried. Install Woodstar with its blas extra to include one.")
    if as_json:
        output.write_json({"rows": list(ROW_CLASSES), "products": {key: asdict(each) for key, each in tuned.items()}})
        return
    rows = [["Product", *(f"{name} row{'s' * (name != '1')}" for name in ROW_CLASSES)]]
    for shape, each in tuned.items():
        cells = zip(each.methods, each.seconds, each.default_seconds, strict=True)
        rows.append(
            [shape, *(f"{method} {1e6 * seconds:,.1f} µs, {usual / seconds:.2f}x" for method, seconds, usual in cells)]
        )
    output.write_table(rows)
    note("Each factor is the gain over the default. The choices apply from the model's next start.")
