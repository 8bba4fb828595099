"""The cache as its user sees it: by model. Nothing here downloads, and a model need no longer exist."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.store import cache_folder, hub_cache, places
from woodstar.store.cache_folder import Stored
from woodstar.store.hub_name import HubName
from woodstar.store.source import local_path


@dataclass(frozen=True)
class CachedModel:
    """`stale_size` is the part of `size` that can never be used again."""

    name: str
    size: int
    stale_size: int
    last_used: float


def cached_models() -> list[CachedModel]:
    """The most recently used comes first."""
    folder = places.cache_folder()
    by_name: dict[str, list[Stored]] = {}
    for entry in cache_folder.list_entries(folder) if folder else ():
        by_name.setdefault(entry.record.model, []).append(entry)
    models = [
        CachedModel(
            name,
            sum(entry.record.size for entry in entries),
            sum(entry.record.size for entry in entries if entry.is_stale()),
            max(entry.last_used for entry in entries),
        )
        for name, entries in by_name.items()
    ]
    return sorted(models, key=lambda model: -model.last_used)


def remove_model(model: str) -> int:
    """Returns the bytes freed. A hub name is also looked up afresh at its next use."""
    real_path, hub_name = os.path.realpath(local_path(model)), HubName.parse(model)

    def is_of_model(entry: Stored) -> bool:
        name = entry.record.model
        return os.path.realpath(name) == real_path if name.startswith("/") else name == str(hub_name)

    removed = _remove(is_of_model)
    if not removed and not downloads_of(model):
        raise WoodstarError(f"The cache has nothing for {model}. `woodstar cache list` shows what it has.")
    if hub_name:
        hub_cache.remove_receipts(hub_name)
    return sum(entry.record.size for entry in removed)


def clear() -> int:
    """Returns the bytes freed."""
    return sum(entry.record.size for entry in _remove(lambda entry: True))


def downloads_of(model: str) -> list[Path]:
    name = HubName.parse(model)
    return hub_cache.repository_folders(name) if name else []


def _remove(unwanted: Callable[[Stored], bool]) -> list[Stored]:
    folder = places.cache_folder()
    try:
        return cache_folder.remove_entries(folder, unwanted) if folder else []
    except OSError as error:
        raise WoodstarError(f"Nothing can be removed from {folder}: {error.strerror}.") from error
