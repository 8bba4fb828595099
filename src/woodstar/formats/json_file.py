"""The JSON objects that describe a model."""

import json
from pathlib import Path
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.formats.source_file import SourceFile, damaged

MAX_JSON_BYTES = 100_000_000


def read_json_object(path: Path) -> dict[str, Any]:
    file = SourceFile(path)
    if file.size > MAX_JSON_BYTES:
        raise WoodstarError(f"{path} has {file.size:,} bytes, and the limit is {MAX_JSON_BYTES:,}. Check the file.")
    return parse_json_object(file.read(0, file.size).tobytes(), path)


def parse_json_object(data: bytes, path: Path) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"its JSON is not valid ({error})") from None
    if not isinstance(value, dict):
        raise damaged(path, "its JSON is not an object")
    return value
