"""The large zoo that `make_models.py --scale` writes, and requests for its models."""

import argparse
import runpy
from functools import cache
from pathlib import Path

import numpy as np

MODELS = ("wide_deep", "multihot", "dlrm", "din", "mmoe")


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--zoo", type=Path, required=True, help="the folder that make_models.py --scale wrote")
    parser.add_argument("--script", type=Path, required=True, help="that make_models.py, which also makes requests")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--threads", type=int, default=2)
    return parser


def model_path(options: argparse.Namespace, name: str) -> Path:
    folder = options.zoo / name
    return folder / "model.onnx" if (folder / "model.onnx").exists() else folder / "saved_model"


_script = cache(runpy.run_path)


def request(options: argparse.Namespace, name: str, random: np.random.Generator, batch: int, stretch: float = 1):
    """`stretch` scales the lengths of bags and histories, in the models that have any."""
    script = _script(str(options.script))
    settings = {} if name == "wide_deep" else {"rows": script["TABLE_ROWS"][name][1]}
    if name in ("multihot", "dlrm", "din"):
        settings["stretch"] = stretch
    return script[f"{name}_request"](random, batch, **settings)[0]


def requests(options: argparse.Namespace, name: str, batch: int) -> list[dict[str, np.ndarray]]:
    """Several, so that neither the rows that they look up nor their branches are all remembered by the CPU."""
    random = np.random.default_rng(batch)
    return [request(options, name, random, batch) for _ in range(32 if batch == 1 else 8)]
