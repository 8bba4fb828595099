"""Models that are already downloaded, found without the network and without importing huggingface_hub.

A repository's folder has Hugging Face's layout: blobs/, refs/REVISION and snapshots/COMMIT/FILE. Nothing there says
that a download is whole, so after one we add a receipt under woodstar/, which lists the files and their sizes.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.whole_file import write_whole
from woodstar.store import places
from woodstar.store.hub_name import HubName
from woodstar.store.selection import select


def repository_folder(downloads: Path, name: HubName) -> Path:
    return downloads / f"models--{name.repository.replace('/', '--')}"


def repository_folders(name: HubName) -> list[Path]:
    """Those that exist."""
    folders = (repository_folder(downloads, name) for downloads in places.download_folders())
    return [folder for folder in folders if os.access(folder, os.R_OK)]


def find(name: HubName, *, weights: bool) -> Path | None:
    """The model's file or folder, if we downloaded it and all of it is still here."""
    for repository in repository_folders(name):
        # A whole model has its tokenizer too.
        for has_weights in (True,) if weights else (True, False):
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):  # missing or damaged
                receipt = json.loads(_receipt_path(repository, name, has_weights).read_bytes())
                snapshot: Path = repository / "snapshots" / receipt["commit"]
                model, sizes = str(receipt["model"]), receipt["sizes"]
                if model in ("", *sizes) and all((snapshot / x).stat().st_size == size for x, size in sizes.items()):
                    return snapshot / model
    return None


def find_without_receipt(name: HubName, *, weights: bool) -> Path | None:
    """What another program downloaded, if it has the files that no model can do without."""
    for repository in repository_folders(name):
        with suppress(OSError, ValueError, WoodstarError):
            reference = repository / "refs" / name.revision
            commit = reference.read_text().strip() if reference.is_file() else name.revision
            snapshot = repository / "snapshots" / commit
            files = [str(file.relative_to(snapshot)) for file in snapshot.rglob("*") if file.is_file()]
            select(name, files, snapshot.joinpath, weights=False)
            return snapshot / select(name, files, snapshot.joinpath, weights=weights).model
    return None


def write_receipt(
    repository: Path, name: HubName, commit: str, model: str, sizes: Mapping[str, int], *, weights: bool
) -> None:
    """Without one, as in a read-only folder, the model still runs, but each start asks the hub first."""
    with suppress(OSError, WoodstarError):
        if name.revision != commit:
            _write(repository, repository / "refs" / name.revision, commit)
        receipt = json.dumps({"commit": commit, "model": model, "sizes": sizes})
        _write(repository, _receipt_path(repository, name, weights), receipt)


def remove_receipts(name: HubName) -> None:
    """The next use of the name then asks the hub for its latest files."""
    for repository in repository_folders(name):
        for weights in (True, False):
            with suppress(OSError):
                _receipt_path(repository, name, weights).unlink()


def _receipt_path(repository: Path, name: HubName, weights: bool) -> Path:
    wanted = f"{name.revision.replace('/', '%2F')}@{name.quant or ''}"
    return repository / "woodstar" / f"{wanted}.{'model' if weights else 'tokenizer'}.json"


def _write(repository: Path, path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not beside `path`: huggingface_hub takes every file under refs/ for a revision.
    write_whole(path, text.encode(), staging=repository)
