"""`woodstar inspect --routing`"""

from pathlib import Path

from woodstar.cli import output
from woodstar.cli.options import ModelOptions
from woodstar.cli.prompts import STANDARD_INPUT, read_prompt
from woodstar.errors import WoodstarError
from woodstar.formats.whole_file import require_writable
from woodstar.llm.routing import Routing
from woodstar.llm.watching import count_routes
from woodstar.progress import note

SHADES = "·░▒▓█"
FAVOURITES = 4


def show_routing(model: str, text: str, loading: ModelOptions, saved: str | None, as_json: bool) -> None:
    if saved is not None:
        _require_replaceable(Path(saved))
    text = read_prompt(text) if text == STANDARD_INPUT else text
    with loading.load(model) as llm:
        routing = count_routes(llm, text)
    if as_json:
        output.write_json(routing.as_json())
    else:
        _print_table(routing)
        _print_heat_map(routing)
    if saved is not None:
        routing.write(Path(saved))
        note(f"Saved the routing to {saved}. Give it as --routing-file to start a pool with these experts.")


def _require_replaceable(path: Path) -> None:
    require_writable(path)
    if path.is_file() and path.stat().st_size:
        try:
            Routing.read(path)
        except WoodstarError:
            raise WoodstarError(f"{path} is no routing file, so it is left as it is. Choose another name.") from None


def _print_table(routing: Routing) -> None:
    rows = [("Layer", "Experts used", "The busiest quarter's share", "Favourites, with their share of the tokens")]
    for layer, counts in routing.layers.items():
        ranked = sorted(range(len(counts)), key=lambda expert: -counts[expert])
        quarter = sum(counts[expert] for expert in ranked[: -(-len(counts) // 4)]) / sum(counts)
        favourites = ", ".join(f"{x} ({counts[x] / routing.tokens:.0%})" for x in ranked[:FAVOURITES] if counts[x])
        rows.append((layer, f"{sum(map(bool, counts))} of {len(counts)}", f"{quarter:.0%}", favourites))
    output.write(f"{output.counted(routing.tokens, 'token')}\n\n")
    output.write_table(rows, right=(0, 1, 2))


def _print_heat_map(routing: Routing) -> None:
    def shade(count: int, even: float) -> str:
        return SHADES[sum(count > even * limit for limit in (0, 0.5, 1, 2))]

    output.write(
        f"\nA row for each layer, and a column for each expert. {SHADES[0]} is unused, and {' '.join(SHADES[1:])} "
        "are up to half of an even share, up to one, up to two, and more.\n\n"
    )
    rows = [
        (layer, "".join(shade(x, sum(counts) / len(counts)) for x in counts))
        for layer, counts in routing.layers.items()
    ]
    output.write_table(rows, right=(0,))
