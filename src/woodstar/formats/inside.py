"""The one check that a model's files stay in its folder.

A model from a stranger could otherwise show any file of the user's, as a template, a table or weights.
"""

import os
from pathlib import Path, PurePosixPath

from woodstar.errors import WoodstarError

MAX_NAME_BYTES = 1024
_PART_BYTES = 255  # the most that a file system takes


def is_inner_name(name: str) -> bool:
    """Whether it stays within any folder that has no links."""
    if not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES or name.startswith("/"):
        return False
    return all(part != ".." and len(part.encode()) <= _PART_BYTES for part in PurePosixPath(name).parts)


def inside(model: Path, name: str) -> Path:
    """The path of a file that a model names, which need not exist. `model` is its folder, or a file in that."""
    folder = model if model.is_dir() else model.parent
    if not is_inner_name(name):
        raise WoodstarError(
            f"{model} names the file {name!r:.200}, which is outside the model's folder or is no valid name. "
            "Get the model again, from a source that you trust."
        )
    return require_inside(model, folder / name)


def require_inside(model: Path, path: Path) -> Path:
    """For a path within the model's folder, which only a link could lead out of it."""
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(home) for home in _homes(model)):
        raise WoodstarError(
            f"{path} is a link to {real}, outside the model's folder. "
            "If you trust it, put a copy of the file or a hard link in its place."
        )
    return path


def _homes(model: Path) -> list[Path]:
    """Where a link may lead. The user chose `model` itself, so its own link is followed."""
    real = Path(os.path.realpath(model))
    homes = [real] if model.is_dir() else [Path(os.path.realpath(model.parent)), real.parent]
    # In the hub's cache, CACHE/REPOSITORY/snapshots/COMMIT has links to its repository's blobs, or to shared ones.
    repositories = [place.parent for place in homes[0].parents if place.name == "snapshots"]
    return homes + [place / "blobs" for repository in repositories for place in (repository, repository.parent)]
