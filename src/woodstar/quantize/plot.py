"""A plot of size against divergence."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from woodstar.errors import WoodstarError
from woodstar.formats.whole_file import require_writable, write_whole

_ENDINGS = (".svg", ".png", ".pdf")


class Point(NamedTuple):
    label: str
    size: int
    divergence: float
    standard_error: float


def require_plotting(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise WoodstarError(f"Cannot write {path}: a plot's name ends in one of {', '.join(_ENDINGS)}.")
    require_writable(path)
    if not find_spec("matplotlib"):
        raise WoodstarError("A plot needs matplotlib. Install it with `pip install 'woodstar[plot]'`.")


def write_plot(path: Path, panels: Mapping[str, Mapping[str, Sequence[Point]]]) -> None:
    """`panels` has each panel's series by its title, and their points by their names in the legend."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(2, len(panels))
    rows, image = -(-len(panels) // columns), BytesIO()
    with rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure((5.5 * columns, 4 * rows), layout="constrained")
        for number, (title, series) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            for name, points in series.items():
                ordered = sorted(points, key=lambda point: point.size)
                sizes, divergences = [x.size / 1e6 for x in ordered], [x.divergence for x in ordered]
                axes.errorbar(sizes, divergences, [x.standard_error for x in ordered], fmt="o-", capsize=3, label=name)
                for point, place in zip(ordered, zip(sizes, divergences, strict=True), strict=True):
                    axes.annotate(point.label, place, (5, 5), textcoords="offset points", fontsize="small")
            axes.set(title=title, xlabel="Size, MB", ylabel="Mean KL divergence")
            axes.set_ylim(bottom=0)
            axes.margins(x=0.15)
            axes.grid(alpha=0.3)
            if len(series) > 1:
                axes.legend()
        figure.savefig(image, format=path.suffix[1:].lower())
    write_whole(path, image.getbuffer())
