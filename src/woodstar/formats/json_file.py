"""The JSON objects that describe a model."""

import json
from pathlib import Path
from typing import Any

from woodstar.formats.source_file import SourceFile, damaged

MAX_JSON_BYTES = 100_000_000


def read_json_object(path: Path) -> dict[str, Any]:
    return parse_json_object(_read(path), path)


def read_json_list(path: Path) -> list[Any]:
    if not isinstance(value := _parse(_read(path), path), list):
        raise damaged(path, "its JSON is not a list")
    return value


def parse_json_object(data: bytes, path: Path) -> dict[str, Any]:
    if not isinstance(value := _parse(data, path), dict):
        raise damaged(path, "its JSON is not an object")
    return value


def _read(path: Path) -> bytes:
    return SourceFile(path).whole(MAX_JSON_BYTES)


def _parse(data: bytes, path: Path) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"its JSON is not valid ({error})") from None
