"""Fetches one large file so that a later process can resume it; huggingface_hub would start it again."""

import hashlib
import logging
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx  # type: ignore[attr-defined]

from woodstar.errors import WoodstarError
from woodstar.formats.synced_file import SyncedFile
from woodstar.formats.whole_file import locked_part
from woodstar.progress import Bar

_log = logging.getLogger(__name__)


def bytes_here(blob: Path, size: int) -> int:
    """How much of a file need not be fetched."""
    if blob.is_file() and blob.stat().st_size == size:
        return size
    part = _part_path(blob)
    return min(size, part.stat().st_size) if part.is_file() else 0


def fetch_blob(url: str, blob: Path, size: int, bar: Bar, *, shown_as: str) -> None:
    """The file gets its name, which is its SHA-256, only once its content has that hash."""
    blob.parent.mkdir(parents=True, exist_ok=True)
    with locked_part(_part_path(blob), shown_as) as file:
        if blob.is_file() and blob.stat().st_size == size:
            _part_path(blob).unlink()
            return
        part = _Part(file, bar)
        # If what an earlier process left turns out to be bad, one more try starts from nothing.
        for _ in range(2 if part.size else 1):
            _fetch_rest(url, part, size)
            if part.hash.hexdigest() == blob.name:
                file.sync()
                _part_path(blob).replace(blob)
                return
            part.start_again()
    raise WoodstarError(f"{shown_as} arrived damaged: its SHA-256 is not the one that the hub lists. Run again.")


class _Part:
    """The start of a file, hashed as it grows."""

    def __init__(self, file: SyncedFile, bar: Bar) -> None:
        self._file, self._bar = file, bar
        self.hash = hashlib.file_digest(file, "sha256")
        self.size = file.tell()

    def append(self, piece: bytes) -> None:
        self._file.write(piece)
        self.hash.update(piece)
        self.size += len(piece)
        self._bar.advance(len(piece))

    def start_again(self) -> None:
        self._bar.advance(-self.size)
        self._file.seek(0)
        self._file.truncate()
        self.hash, self.size = hashlib.sha256(), 0


def _fetch_rest(url: str, part: _Part, size: int) -> None:
    """A dropped connection is opened again for as long as each one gets further."""
    while (start := part.size) < size:
        headers = build_hf_headers(library_name="woodstar") | {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        try:
            with get_session().stream("GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as reply:
                hf_raise_for_status(reply)
                if reply.status_code != HTTPStatus.PARTIAL_CONTENT:
                    part.start_again()
                for piece in reply.iter_bytes():
                    part.append(piece)
                    if part.size > size:
                        break
            return
        except httpx.TransportError as error:
            if part.size <= start:
                raise
            _log.info("Resuming %s at byte %d after: %s", url, part.size, error)


def _part_path(blob: Path) -> Path:
    return blob.with_name(f"{blob.name}.woodstar.incomplete")
