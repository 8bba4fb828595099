"""Fetches one large file so that a later process can resume it; huggingface_hub would start it again."""

import fcntl
import hashlib
import logging
import os
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx  # type: ignore[attr-defined]

from woodstar.errors import WoodstarError
from woodstar.progress import Bar, note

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
    with _part_path(blob).open("a+b") as part:
        try:
            fcntl.flock(part, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note(f"Waiting for another process that is downloading {shown_as}.")
            fcntl.flock(part, fcntl.LOCK_EX)
        if blob.is_file() and blob.stat().st_size == size:
            _part_path(blob).unlink(missing_ok=True)
            return
        # If what an earlier process left turns out to be bad, one more try starts from nothing.
        for _ in range(2 if part.seek(0, os.SEEK_END) else 1):
            _fetch_rest(url, part, size, bar)
            part.seek(0)
            if hashlib.file_digest(part, "sha256").hexdigest() == blob.name:
                os.fsync(part.fileno())
                _part_path(blob).replace(blob)
                return
            _start_again(part, bar)
    raise WoodstarError(f"{shown_as} arrived damaged: its SHA-256 is not the one that the hub lists. Run again.")


def _fetch_rest(url: str, part: BinaryIO, size: int, bar: Bar) -> None:
    """A dropped connection is opened again for as long as each one gets further."""
    while (start := part.tell()) < size:
        headers = build_hf_headers(library_name="woodstar") | {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        try:
            with get_session().stream("GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as reply:
                hf_raise_for_status(reply)
                if reply.status_code != HTTPStatus.PARTIAL_CONTENT:
                    _start_again(part, bar)
                for piece in reply.iter_bytes():
                    bar.advance(part.write(piece))
                    if part.tell() > size:
                        break
            return
        except httpx.TransportError as error:
            if part.tell() <= start:
                raise
            _log.info("Resuming %s at byte %d after: %s", url, part.tell(), error)


def _start_again(part: BinaryIO, bar: Bar) -> None:
    bar.advance(-part.tell())
    part.seek(0)
    part.truncate()


def _part_path(blob: Path) -> Path:
    return blob.with_name(f"{blob.name}.woodstar.incomplete")
