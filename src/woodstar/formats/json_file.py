"""The JSON objects that describe a model."""

import gc
import json
from pathlib import Path
from typing import Any

from woodstar.formats.source_file import SourceFile, damaged, require_at_most

MAX_JSON_BYTES = 100_000_000
MAX_JSON_ITEMS = 16_000_000  # each takes up to 70 bytes of memory, and may take 2 in the file
MAX_JSON_DEPTH = 100


def read_json_object(path: Path) -> dict[str, Any]:
    return parse_json_object(SourceFile(path).whole(MAX_JSON_BYTES), path)


def read_json_list(path: Path) -> list[Any]:
    if not isinstance(value := _parse(SourceFile(path).whole(MAX_JSON_BYTES), path), list):
        raise damaged(path, "its JSON is not a list")
    return value


def parse_json_object(data: bytes, path: Path) -> dict[str, Any]:
    if not isinstance(value := _parse(data, path), dict):
        raise damaged(path, "its JSON is not an object")
    return value


def _parse(data: bytes, path: Path) -> object:
    if len(data) > MAX_JSON_ITEMS:
        require_at_most(path, sum(map(data.count, b",:[{")), MAX_JSON_ITEMS, "items of JSON")
    try:
        value = json.loads(data)
        level = [value]
        for _ in range(MAX_JSON_DEPTH + 1):
            level = gc.get_referents(*level)  # the items of its lists and objects, at the speed of C
        if level:
            raise RecursionError
    except RecursionError:
        raise damaged(path, f"its JSON nests more than {MAX_JSON_DEPTH} deep") from None
    except ValueError as error:
        raise damaged(path, f"its JSON is not valid ({error})") from None
    return value
