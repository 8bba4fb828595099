"""`woodstar cache`"""

from datetime import datetime
from typing import TYPE_CHECKING

from typer import Typer

from woodstar.cli import output
from woodstar.cli.options import Json, Model
from woodstar.progress import note

if TYPE_CHECKING:
    from woodstar.store.upkeep import CachedModel

app = Typer(name="cache", help="List or remove what has been prepared from models.", no_args_is_help=True)


@app.command("list")
def list_models(as_json: Json = False) -> None:
    """Show each model's share of the cache, most recently used first."""
    from woodstar.store import cache, places, upkeep
    from woodstar.store.sizes import show_size

    models, folder, limit = upkeep.cached_models(), places.cache_folder(), cache.size_limit()
    total = sum(model.size for model in models)
    if as_json:
        listed = [
            {
                "model": model.name,
                "bytes": model.size,
                "stale_bytes": model.stale_size,
                "last_used": _last_used(model).isoformat(timespec="seconds"),
            }
            for model in models
        ]
        output.write_json({"folder": folder and str(folder), "bytes": total, "limit_bytes": limit, "models": listed})
        return
    rows = [
        (model.name, show_size(model.size), show_size(model.stale_size), f"{_last_used(model):%Y-%m-%d %H:%M}")
        for model in models
    ]
    if rows:
        output.write_table([("Model", "Size", "Stale", "Last used"), *rows], right=(1, 2))
    if folder is None:
        output.write("There is no cache: there is no home folder, and WOODSTAR_CACHE is not set.\n")
    else:
        output.write(f"{folder} holds {show_size(total)}; its limit is {show_size(limit)}.\n")


@app.command()
def remove(model: Model) -> None:
    """Remove what was prepared from one model. The model itself stays."""
    from woodstar.store import upkeep

    _report(upkeep.remove_model(model))
    for folder in upkeep.downloads_of(model):
        note(f"The download stays, since other programs may use it. To free it too, delete {folder}.")


@app.command()
def clear() -> None:
    """Remove everything that was prepared. Models and downloads stay."""
    from woodstar.store import upkeep

    _report(upkeep.clear())


def _report(size: int) -> None:
    from woodstar.store.sizes import show_size

    output.write(f"Freed {show_size(size)}.\n")


def _last_used(model: "CachedModel") -> datetime:
    return datetime.fromtimestamp(model.last_used).astimezone()
