"""From a ranking model's files to what runs it: out of the cache, or made and left there."""

import logging
from collections.abc import Collection
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.extent import map_whole
from woodstar.progress import note
from woodstar.ranking.prepared import Outdated, Prepared, write_pieces
from woodstar.ranking.user_ops import Ops
from woodstar.store import Source, cache

logger = logging.getLogger("woodstar")


def load(source: Source, ops: Ops, disabled_passes: Collection[str] = ()) -> Prepared:
    """A model with a user's ops is never cached: nothing can tell whether their code, or code it calls, has changed."""
    folder = source.path if source.path.is_dir() else source.path.parent
    entry = None if ops else cache.Entry("program", source, {"disabled_passes": sorted(disabled_passes)})
    if entry and (prepared := _open(entry, folder)):
        return prepared

    from woodstar.ranking.building import build

    prepared = build(source.path, ops, disabled_passes)
    if entry is None:
        return prepared
    pieces = prepared.pieces(folder)
    try:
        entry.create(sum(map(len, pieces)), lambda file: write_pieces(file, pieces))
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
        return Prepared.read(map_whole(path), folder)
    except WoodstarError as error:  # another process may have just evicted it
        logger.info("%s", error)
    except Outdated:
        entry.discard()
    except ValueError:
        note(f"The cache's file {path} is damaged, so it will be made again.")
        entry.discard()
    return None
