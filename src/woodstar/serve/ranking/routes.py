"""The HTTP routes of ranking models: TensorFlow Serving's REST API, and KServe's v2."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version as installed_version
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from woodstar.ranking.program import choose_signature
from woodstar.serve.bodies import json_response
from woodstar.serve.fields import read_body
from woodstar.serve.ranking import kserve, tf_json, tf_metadata
from woodstar.serve.ranking.calls import Call
from woodstar.serve.ranking.repository import Repository
from woodstar.serve.ranking.version import Version
from woodstar.serve.refusals import Refusal
from woodstar.serve.site import Site

T = TypeVar("T")

# Bytes of a request, or elements of an answer, that the event loop handles by itself. More go to a thread.
_LITTLE = 30_000
_MODEL, _VERSION, _LABEL = "/models/{name}", "/versions/{version}", "/labels/{label}"


async def prepared(size: int, prepare: Callable[[], T]) -> T:
    return prepare() if size <= _LITTLE else await asyncio.to_thread(prepare)


async def finish(version: Version, size: int, call: Call[T]) -> T:
    results = await version.run(call, size)
    if sum(array.size for array in results.values()) <= _LITTLE // 10:
        return call.reply(results)
    return await asyncio.to_thread(call.reply, results)


def ranking_routes(site: Site, repository: Repository) -> list[Route]:
    """The busiest come first, since the router tries them in order."""
    routes = _Routes(site, repository)
    v1 = [f"/v1{_MODEL}{choice}" for choice in ("", _VERSION, _LABEL)]
    v2 = [f"/v2{_MODEL}{choice}" for choice in ("", _VERSION)]
    posts: dict[str, Callable[[Request], Awaitable[Response]]] = {f"{path}/infer": routes.infer for path in v2}
    posts |= {f"{path}:predict": partial(routes.tensorflow, tf_json.predict) for path in v1}
    for method in "classify", "regress":
        posts |= {f"{path}:{method}": partial(routes.tensorflow, partial(tf_json.on_examples, method)) for path in v1}
    gets = {
        **{f"{path}/metadata": routes.signatures for path in v1},
        **dict.fromkeys(v1[1:], routes.status),  # the plain path is shared with language models
        **dict.fromkeys(v2, routes.tensors),
        **{f"{path}/ready": routes.ready for path in v2},
        "/v2": routes.server,
    }
    return [
        *(Route(path, endpoint, methods=["POST"]) for path, endpoint in posts.items()),
        *(Route(path, endpoint, methods=["GET"]) for path, endpoint in gets.items()),
    ]


class _Routes:
    def __init__(self, site: Site, repository: Repository) -> None:
        self._gate, self._repository = site.gate, repository

    async def tensorflow(self, parse: Callable[[Any, bytes], Call[bytes]], request: Request) -> Response:
        with self._gate.hold():
            body, version = await self._body(request), await self._version(request)
            call = await prepared(len(body), partial(parse, version.signatures, body))
            reply = await finish(version, len(body), call)
        return Response(reply, media_type="application/json")

    async def infer(self, request: Request) -> Response:
        with self._gate.hold():
            body, version = await self._body(request), await self._version(request)
            identity = {"model_name": request.path_params["name"], "model_version": str(version.number)}
            parse = partial(kserve.infer, identity, version.signatures, body, request.headers.get(kserve.LENGTH_HEADER))
            reply, json_length = await finish(version, len(body), await prepared(len(body), parse))
        if json_length is None:
            return Response(reply, media_type="application/json")
        return Response(reply, 200, {kserve.LENGTH_HEADER: str(json_length)}, "application/octet-stream")

    async def status(self, request: Request) -> Response:
        name, number, label = _choice(request)
        return json_response({"model_version_status": self._repository.offer(name).statuses(number, label)})

    async def signatures(self, request: Request) -> Response:
        version = await self._version(request)
        spec = {"name": request.path_params["name"], "signature_name": "", "version": str(version.number)}
        definitions = {"signature_def": tf_metadata.as_json(version.signature_map)}
        return json_response({"model_spec": spec, "metadata": {"signature_def": definitions}})

    async def tensors(self, request: Request) -> Response:
        name, version = request.path_params["name"], await self._version(request)
        numbers = list(map(str, sorted(self._repository.offer(name).versions)))
        described = kserve.describe(choose_signature(version.signatures, None))
        return json_response({"name": name, "versions": numbers, "platform": version.platform, **described})

    async def ready(self, request: Request) -> Response:
        await self._version(request)
        return json_response({"name": request.path_params["name"], "ready": True})

    async def server(self, request: Request) -> Response:
        version = await asyncio.to_thread(installed_version, "woodstar")
        return json_response({"name": "woodstar", "version": version, "extensions": ["binary_tensor_data"]})

    async def _body(self, request: Request) -> bytes:
        body, encoding = await read_body(request), request.headers.get("content-encoding", "identity").lower()
        return body if encoding == "identity" else await asyncio.to_thread(kserve.inflated, body, encoding)

    async def _version(self, request: Request) -> Version:
        name, number, label = _choice(request)
        self._repository.offer(name)
        request.scope["record"].model = name  # only now, since a client's own text would make endless metrics
        version = await self._repository.find(name, number, label)
        request.scope["record"].counts["version"] = version.number
        return version


def _choice(request: Request) -> tuple[str, int | None, str | None]:
    given = request.path_params
    number = given.get("version")
    if number is not None and not (number.isascii() and number.isdecimal() and len(number) < 20):
        raise Refusal(400, f"{number!r:.40} is not a version's number.")
    return given["name"], None if number is None else int(number), given.get("label")
