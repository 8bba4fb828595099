"""Draws the rates that `benchmarks.speed --save` wrote. It needs matplotlib."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.speed import Rates, best_flags

TITLES = {"prompt": "Prompt of 512", "decode": "Decode 128", "deep": "Decode at depth 2,048"}
ENGINES = {
    "woodstar": ("Woodstar", "#0b7a75"),
    "ik": ("ik_llama.cpp", "#e0a030"),
    "llama.cpp": ("llama.cpp", "#9aa0a6"),
}


def draw(rates: Rates, output: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "woodstar", "font.size": 9})
    figure, panels = plt.subplots(1, len(TITLES), figsize=(10, 4), sharey=True, layout="constrained")
    for panel, (cell, title) in zip(panels, TITLES.items(), strict=True):
        for place, (engine, (label, colour)) in enumerate(ENGINES.items()):
            medians = [statistics.median(best_flags(rates[file][engine][cell])[1]) for file in rates]
            rows = [row + (place - 1) * 0.27 for row in range(len(rates))]
            panel.bar_label(panel.barh(rows, medians, 0.25, color=colour, label=label), fmt="{:,.0f}", padding=2)
        panel.set(title=title, xlabel="tokens/s", xmargin=0.15, yticks=range(len(rates)), yticklabels=list(rates))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    panels[-1].legend(loc="lower right", frameon=False)
    figure.savefig(output, metadata={"Date": None} if output.suffix == ".svg" else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rates", type=Path)
    parser.add_argument("output", type=Path)
    given = parser.parse_args()
    draw(json.loads(given.rates.read_text()), given.output)
