"""From a ranking model's files to what runs it: out of the cache, or made and left there."""

import logging
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.bundle import Bundle, bundle_kind
from woodstar.progress import note
from woodstar.ranking.mapping import MappedFiles, map_early
from woodstar.ranking.prepared import Outdated, Prepared
from woodstar.ranking.recipe import Recipe
from woodstar.runtime.selection import Choices
from woodstar.store import Source, cache

logger = logging.getLogger("woodstar")


def load(source: Source, recipe: Recipe, tuned: Choices, files: MappedFiles) -> Prepared:
    """A model with a user's ops or patterns is never cached."""
    if bundle_kind(source.path) is not None:
        if recipe.has_users_code or recipe.disabled_passes or recipe.table_type != "auto":
            raise WoodstarError(f"{source.path} is a bundle. Give ops, patterns and a table type when compiling it.")
        return Prepared.of_bundle(Bundle.open(source.path))
    folder = source.path if source.path.is_dir() else source.path.parent
    options = {"disabled_passes": sorted(recipe.disabled_passes), "table_type": recipe.table_type, "tuned": tuned}
    entry = None if recipe.has_users_code else cache.Entry("program", source, options)
    if entry and (prepared := _open(entry, folder)):
        return prepared
    if recipe.table_type == "auto":
        files.expect(source.files)

    from woodstar.ranking.building import build

    prepared = build(source.path, recipe, tuned)
    if entry is None:
        return prepared
    pieces = prepared.pieces(folder)
    try:
        entry.create(sum(map(len, pieces)), pieces)
    except cache.Unavailable as error:
        note(f"The cache can't hold {source.name}: {error}. It will be compiled again at each start.")
        return prepared
    # Mapped from the cache, the weights are shared with other processes.
    return _open(entry, folder) or prepared


def _open(entry: cache.Entry, folder: Path) -> Prepared | None:
    path = entry.find()
    if path is None:
        return None
    try:
        return Prepared.read(map_early(path), folder)
    except WoodstarError as error:  # another process may have just evicted it
        logger.info("%s", error)
    except Outdated:
        entry.discard()
    return None
