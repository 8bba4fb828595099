"""Which versions of which models to serve, and TensorFlow Serving's model config, which says so."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from woodstar.errors import WoodstarError
from woodstar.serve.ranking.schema import MESSAGES

MAX_CONFIG_BYTES = 1_000_000

_NAME = re.compile(r"[^/:\s]+")  # a route could reach no other
_PLATFORMS = ("", "tensorflow")


@dataclass(frozen=True)
class ModelConfig:
    """The `latest` versions that work are served: all of them for None, and only among `specific` if it has any."""

    path: Path
    latest: int | None = 1
    specific: frozenset[int] = frozenset()
    labels: Mapping[str, int] = field(default_factory=dict)


def check_name(name: str, what: str) -> None:
    if not (_NAME.fullmatch(name) and name.isprintable()):
        raise WoodstarError(f"{name!r:.100} can't be {what}: it must not be empty, or have a slash, colon or space.")


def read_config(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise WoodstarError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, the limit of a model config.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise WoodstarError(f"{path} can't be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise WoodstarError(f"{path} is not text. A model config is in protobuf's text form, in UTF-8.") from None


def parse_config(text: str, path: Path, taken: Collection[str]) -> dict[str, ModelConfig]:
    """`taken` are the names of the server's other models."""
    models: dict[str, ModelConfig] = {}
    try:
        for entry in text_format.Parse(text, MESSAGES["ModelServerConfig"]()).model_config_list.config:
            check_name(entry.name, "a model's name")
            if entry.name in models or entry.name in taken:
                raise WoodstarError(f"Two models are called {entry.name}.")
            models[entry.name] = _model(entry, path.absolute().parent)
    except text_format.ParseError as error:
        if unknown := re.search(r'has no field named "(\w+)"', str(error)):
            raise WoodstarError(
                f"{path}, line {error.GetLine()}: Woodstar has no {unknown[1]}. Leave it out."
            ) from None
        raise WoodstarError(f"{path} is no model config: {error!s:.300}") from None
    except WoodstarError as error:
        raise WoodstarError(f"{path}: {error}") from None
    if not models:  # which is also how a file looks while it is being written
        raise WoodstarError(f"{path} lists no model. It needs a model_config_list with a config for each.")
    return models


def _model(entry: Any, folder: Path) -> ModelConfig:
    if entry.model_platform not in _PLATFORMS:
        raise WoodstarError(f"The model_platform of {entry.name} must be tensorflow, or be left out.")
    if not entry.base_path or "://" in entry.base_path or "\0" in entry.base_path:
        raise WoodstarError(f"The base_path of {entry.name} must be a folder on this machine.")
    for label in entry.version_labels:
        check_name(label, "a label")
    policy = entry.model_version_policy
    kind = policy.WhichOneof("kind")
    if kind == "specific" and not policy.specific.versions:
        raise WoodstarError(f"The specific policy of {entry.name} lists no versions.")
    latest = None if kind in ("all", "specific") else max(1, policy.latest.num_versions)
    return ModelConfig(
        folder / entry.base_path, latest, frozenset(policy.specific.versions), dict(entry.version_labels)
    )
