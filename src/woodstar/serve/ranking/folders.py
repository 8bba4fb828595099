"""Where a model's versions lie. The command line imports this, so it needs no extra."""

import os
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.store.fingerprints import file_identity
from woodstar.store.ranking_names import ranking_format, ranking_root

# Within a version's folder, after the folder itself. The first two are Triton's names.
_MODEL_NAMES = ("model.onnx", "model.savedmodel", "model.wsb")


def find_versions(path: Path) -> dict[int, Path]:
    """A model that is not in a numbered folder is its own version 1. A folder that can't be read has none."""
    try:
        if ranking_format(path):
            return {1: ranking_root(path)}
        numbered = [child for child in path.iterdir() if child.name.isascii() and child.name.isdecimal()]
        return {int(child.name): child for child in sorted(numbered) if int(child.name) < 2**63 and child.is_dir()}
    except OSError:
        return {}


def is_ranking(path: Path) -> bool:
    """A language model's folder may have numbered folders too."""
    return bool(find_versions(path)) and not os.path.exists(path / "config.json")  # noqa: PTH110 (it never raises)


def model_in(version: Path) -> Path:
    if named := next(filter(ranking_format, (version, *(version / name for name in _MODEL_NAMES))), None):
        return named
    others = sorted(version.glob("*.onnx"))
    if len(others) > 1:
        raise WoodstarError(f"{version} has {others[0].name} and {others[1].name}. Name the one to serve model.onnx.")
    return others[0] if others else version


def fingerprint(version: Path) -> str:
    """It changes whenever any of the version's files does."""
    files = [version, *(Path(folder, name) for folder, _, names in os.walk(version) for name in names)]
    return repr(sorted((str(file), file_identity(file)) for file in files))
