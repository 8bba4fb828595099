"""JSON as it goes out, whole or as server-sent events."""

import json
from collections.abc import Mapping

from starlette.responses import Response

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def to_json(value: object) -> str:
    return _ENCODER.encode(value)


def to_bytes(text: str) -> bytes:
    """A model can spell half of a surrogate pair in a tool call. Within JSON, its escape means the same."""
    return text.encode(errors="backslashreplace")


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_bytes(to_json(value)), status, headers, "application/json")


def event(data: object) -> str:
    """Clients that read lines with `str.splitlines`, as httpx does, would cut an event at these three characters."""
    line = to_json(data).replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
    return f"data: {line}\n\n"


def named_event(name: str, /, **fields: object) -> str:
    return f"event: {name}\n{event({'type': name, **fields})}"
