"""The HTTP routes of ranking models: TensorFlow Serving's REST API, and KServe's v2."""

import asyncio
from collections.abc import Callable
from functools import partial
from importlib.metadata import version as installed_version
from math import prod
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from woodstar.ranking.requests import choose_signature
from woodstar.serve.bodies import json_response
from woodstar.serve.fields import ARRIVED, read_body
from woodstar.serve.ranking import kserve, tf_json, tf_metadata
from woodstar.serve.ranking.calls import Call
from woodstar.serve.ranking.repository import Repository
from woodstar.serve.ranking.version import Version
from woodstar.serve.refusals import Refusal
from woodstar.serve.site import Site

T = TypeVar("T")
_Parse = Callable[[Version, str, dict[bytes, bytes], bytes], Call[tuple[bytes, int | None]]]

MAX_ANSWER_ELEMENTS = 16_000_000  # each becomes a Python object, unless the answer is binary
# Bytes of a request, or elements of an answer, that the event loop handles by itself. More go to a thread.
_LITTLE = 30_000
_MODEL, _VERSION, _LABEL = "/models/{name}", "/versions/{version}", "/labels/{label}"


async def prepared(size: int, prepare: Callable[[], T]) -> T:
    return prepare() if size <= _LITTLE else await asyncio.to_thread(prepare)


async def finish(version: Version, size: int, call: Call[T], *, is_alone: bool = False) -> T:
    results = await version.run(call, size, is_alone)
    elements = sum(array.size or prod(filter(None, array.shape)) for array in results.values())  # JSON has empty rows
    if elements <= _LITTLE // 10:
        return call.reply(results)
    if elements > MAX_ANSWER_ELEMENTS:
        raise Refusal(400, f"The outputs have over {MAX_ANSWER_ELEMENTS:,} elements, the limit. Send fewer rows.")
    return await asyncio.to_thread(call.reply, results)


def ranking_routes(site: Site, repository: Repository) -> list[Route]:
    """The busiest come first, since the router tries them in order."""
    routes = _Descriptions(repository)
    v1 = [f"/v1{_MODEL}{choice}" for choice in ("", _VERSION, _LABEL)]
    v2 = [f"/v2{_MODEL}{choice}" for choice in ("", _VERSION)]
    posts: dict[str, _Parse] = {f"{path}/infer": _kserve for path in v2}
    for method in "predict", "classify", "regress":
        posts |= {f"{path}:{method}": partial(_tensorflow, method) for path in v1}
    gets = {
        **{f"{path}/metadata": routes.signatures for path in v1},
        **dict.fromkeys(v1[1:], routes.status),  # the plain path is shared with language models
        **dict.fromkeys(v2, routes.tensors),
        **{f"{path}/ready": routes.ready for path in v2},
        "/v2": routes.server,
    }
    return [
        *(Route(path, _Inferring(site, repository, parse), methods=["POST"]) for path, parse in posts.items()),
        *(Route(path, endpoint, methods=["GET"]) for path, endpoint in gets.items()),
    ]


class _Inferring:
    """An ASGI application for the routes that run a model. It is spare, since a small model takes less time than it.

    `parse` takes the version, its model's name, the headers and the body.
    """

    def __init__(self, site: Site, repository: Repository, parse: _Parse) -> None:
        self._gate, self._repository, self._parse = site.gate, repository, parse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._gate.hold():
            headers, body = dict(scope["headers"]), await read_body(scope, receive)
            if (encoding := headers.get(b"content-encoding", b"identity").lower()) != b"identity":
                body = await asyncio.to_thread(kserve.inflated, body, encoding.decode("latin-1"))
            version = await _version(self._repository, scope)
            call = await prepared(len(body), partial(self._parse, version, scope["record"].model, headers, body))
            reply, json_length = await finish(version, len(body), call, is_alone=len(scope.get(ARRIVED, ())) == 1)
            kind = b"application/json" if json_length is None else b"application/octet-stream"
            head = [(b"content-type", kind), (b"content-length", b"%d" % len(reply))]
            if json_length is not None:
                head.append((kserve.LENGTH_HEADER, b"%d" % json_length))
            await send({"type": "http.response.start", "status": 200, "headers": head})
            await send({"type": "http.response.body", "body": reply})


def _kserve(version: Version, name: str, headers: dict[bytes, bytes], body: bytes) -> Call[tuple[bytes, int | None]]:
    identity = {"model_name": name, "model_version": str(version.number)}
    return version.inference.call(identity, body, headers.get(kserve.LENGTH_HEADER))


def _tensorflow(
    method: str, version: Version, name: str, headers: dict[bytes, bytes], body: bytes
) -> Call[tuple[bytes, None]]:
    parse = tf_json.predict if method == "predict" else partial(tf_json.on_examples, method)
    call = parse(version.signatures, body)
    return Call(call.signature, call.inputs, lambda results: (call.reply(results), None))


class _Descriptions:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    async def status(self, request: Request) -> Response:
        name, number, label = _choice(request.path_params)
        return json_response({"model_version_status": self._repository.offer(name).statuses(number, label)})

    async def signatures(self, request: Request) -> Response:
        version = await _version(self._repository, request.scope)
        spec = {"name": request.path_params["name"], "signature_name": "", "version": str(version.number)}
        definitions = {"signature_def": tf_metadata.as_json(version.signature_map)}
        return json_response({"model_spec": spec, "metadata": {"signature_def": definitions}})

    async def tensors(self, request: Request) -> Response:
        name, version = request.path_params["name"], await _version(self._repository, request.scope)
        numbers = list(map(str, sorted(self._repository.offer(name).versions)))
        described = kserve.describe(choose_signature(version.signatures, None))
        return json_response({"name": name, "versions": numbers, "platform": version.platform, **described})

    async def ready(self, request: Request) -> Response:
        await _version(self._repository, request.scope)
        return json_response({"name": request.path_params["name"], "ready": True})

    async def server(self, request: Request) -> Response:
        version = await asyncio.to_thread(installed_version, "woodstar")
        return json_response({"name": "woodstar", "version": version, "extensions": ["binary_tensor_data"]})


async def _version(repository: Repository, scope: Scope) -> Version:
    name, number, label = _choice(scope["path_params"])
    scope["record"].model = repository.offer(name).name  # never a client's own text, which would make endless metrics
    version = await repository.find(name, number, label)
    scope["record"].counts["version"] = version.number
    return version


def _choice(given: dict[str, str]) -> tuple[str, int | None, str | None]:
    number = given.get("version")
    if number is not None and not (number.isascii() and number.isdecimal() and len(number) < 20):
        raise Refusal(400, f"{number!r:.40} is not a version's number.")
    return given["name"], None if number is None else int(number), given.get("label")
