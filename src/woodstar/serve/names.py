"""What a server calls its models."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from woodstar.errors import WoodstarError

_NAMED = re.compile(r"([\w.:@/-]+)=(.+)", re.DOTALL)
_ENDING = re.compile(r"(?<=.)\.(gguf|onnx|pb|pbtxt|wsb)$", re.IGNORECASE)


def by_name(arguments: Iterable[str]) -> dict[str, str]:
    """Each is [NAME=]MODEL. A file is known by its name without the ending, and a folder or hub name as it is."""
    sources: dict[str, str] = {}
    for argument in arguments:
        name, source = argument, argument
        if os.path.lexists(argument):
            name = _ENDING.sub("", Path(os.path.abspath(argument)).name)  # noqa: PTH100 (it must not follow links)
        elif match := _NAMED.fullmatch(argument):
            name, source = match.groups()
        if name in sources:
            raise WoodstarError(f"two are called {name}. Name them, as in NAME=MODEL.")
        sources[name] = source
    return sources
