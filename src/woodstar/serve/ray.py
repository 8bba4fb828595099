"""The server as a Ray Serve application: `serve run woodstar.serve.ray:application models=model.gguf replicas=2`

A replica is what a worker is to `woodstar serve`, with the same routes, key and limits. Ray does the listening.
"""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Json, ValidationError
from ray import serve
from starlette.types import ASGIApp, Receive, Scope, Send

from woodstar.errors import WoodstarError
from woodstar.llm import LLM
from woodstar.serve.app import make_app
from woodstar.serve.guard import is_loopback
from woodstar.serve.loading import load_catalog
from woodstar.serve.metrics import Metrics
from woodstar.serve.names import by_name
from woodstar.serve.settings import KEY_VARIABLE, Settings, checked_key, checked_origin
from woodstar.serve.site import make_site
from woodstar.store.sizes import parse_size
from woodstar.store.source import from_anywhere

__all__ = ["application"]

# `serve run` gives every argument as a text.
_Texts = Annotated[list[str], BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given)]
_Count = Annotated[int, Field(ge=1)]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    models: _Texts = []
    config_file: Path | None = Field(None, alias="model_config")
    replicas: _Count = 1
    threads: _Count = 1
    max_requests: _Count = Settings.max_requests
    allow_origin: _Texts = []
    poll_seconds: Annotated[float, Field(ge=0, le=86400)] = 1
    ops: _Texts = []
    kv_memory: str = "2GB"  # a replica cannot know how many others share its machine
    chat_template_kwargs: dict[str, Any] | Json[dict[str, Any]] = {}
    quant: str = "auto"
    context: _Count | None = None
    kv_type: str = "f16"
    chat_template: str | None = None


def application(arguments: Mapping[str, Any]) -> serve.Application:
    """docs/ray.md lists the arguments. The key comes from the environment, since Ray's dashboard shows arguments."""
    try:
        given = _Arguments.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        raise WoodstarError(f"The argument {'.'.join(map(str, first['loc'][:1]))}: {first['msg']}.") from None
    if not given.models and given.config_file is None:
        raise WoodstarError("Give the argument models, or model_config.")
    sources = {name: from_anywhere(source) for name, source in by_name(given.models).items()}
    paths = {
        "config_file": given.config_file and given.config_file.absolute(),
        "chat_template": given.chat_template and from_anywhere(given.chat_template),
        "ops": list(map(from_anywhere, given.ops)),
    }
    given, key = given.model_copy(update=paths), os.environ.get(KEY_VARIABLE)
    _settings(given, key)  # so that a mistake is reported here, and not by each replica

    def build() -> ASGIApp:
        return _Replica(given, sources, key)

    deployment = serve.deployment(
        serve.ingress(build)(),
        name="woodstar",
        num_replicas=given.replicas,
        ray_actor_options={"num_cpus": given.threads},
        # Ray goes on to another replica when one is full, and by itself would queue without end.
        max_ongoing_requests=given.max_requests,
        max_queued_requests=given.max_requests,
        backpressure_config={"status_code": 429},
        graceful_shutdown_timeout_s=Settings.drain_seconds,
    )
    bound: serve.Application = deployment.bind()
    return bound


def _settings(given: _Arguments, key: str | None) -> Settings:
    key = checked_key(os.environ.get(KEY_VARIABLE) if key is None else key)
    return Settings(
        api_key=key, origins=tuple(map(checked_origin, given.allow_origin)), max_requests=given.max_requests
    )


class _Replica:
    def __init__(self, given: _Arguments, sources: Mapping[str, str], key: str | None) -> None:
        catalog = load_catalog(
            sources,
            partial(LLM, **given.model_dump(include={"threads", "quant", "context", "kv_type", "chat_template"})),
            workers=1,
            kv_bytes=parse_size(given.kv_memory, "kv_memory"),
            template_variables=given.chat_template_kwargs,
            model_config=given.config_file,
            threads=given.threads,
            ops_files=given.ops,
            poll_seconds=given.poll_seconds,
        )
        self._site = make_site(_settings(given, key), catalog, Metrics(), lambda _: None)
        self._apps = {on_loopback: make_app(self._site, on_loopback=on_loopback) for on_loopback in (False, True)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._apps[is_loopback((scope.get("server") or [""])[0])](scope, receive, send)
        elif scope["type"] == "lifespan":
            await receive()
            async with self._site.catalog.running(self._site.metrics):
                self._site.metrics.workers.set(1)
                await send({"type": "lifespan.startup.complete"})
                await receive()
            await send({"type": "lifespan.shutdown.complete"})
