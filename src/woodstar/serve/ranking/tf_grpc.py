"""TensorFlow Serving's gRPC services, behind the same key, limits, log and metrics as the HTTP routes."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from woodstar.serve import settings
from woodstar.serve.fields import CLIENT_LEFT
from woodstar.serve.guard import has_key
from woodstar.serve.metrics import Record, report
from woodstar.serve.ranking import tf_calls
from woodstar.serve.ranking.calls import Call
from woodstar.serve.ranking.repository import Repository
from woodstar.serve.ranking.routes import finish, prepared
from woodstar.serve.ranking.schema import MESSAGES
from woodstar.serve.ranking.version import STATES, Version
from woodstar.serve.refusals import Refusal, as_refusal
from woodstar.serve.site import Site

_Method = Callable[[Any, int, Record], Awaitable[Any]]

_PREDICTION, _MODELS = "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"
_HEALTH = "grpc.health.v1.Health"
_SERVING, _UNKNOWN_ERROR = 1, 2  # in the enums of grpc.health.v1 and of tensorflow.error
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    501: grpc.StatusCode.UNIMPLEMENTED,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


@asynccontextmanager
async def serving_grpc(site: Site, repository: Repository, reserved: socket.socket) -> AsyncIterator[None]:
    """gRPC takes no socket from outside. So each worker binds the reserved port, and the kernel shares it out."""
    options = [("grpc.so_reuseport", 1), ("grpc.max_receive_message_length", settings.MAX_BODY_BYTES)]
    server = grpc.aio.server(options=options, handlers=_Services(site, repository).handlers())
    host, port = reserved.getsockname()[:2]
    server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    await server.start()
    try:
        yield
    finally:
        await server.stop(site.settings.drain_seconds)


class _Services:
    def __init__(self, site: Site, repository: Repository) -> None:
        self._site, self._repository = site, repository

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        services: dict[str, dict[str, tuple[str, _Method]]] = {
            _PREDICTION: {
                "Predict": ("PredictRequest", self._predict),
                "Classify": ("ExamplesRequest", partial(self._on_examples, "classify", "ClassificationResponse")),
                "Regress": ("ExamplesRequest", partial(self._on_examples, "regress", "RegressionResponse")),
                "MultiInference": ("MultiInferenceRequest", self._tasks),
                "GetModelMetadata": ("MetadataRequest", self._metadata),
            },
            _MODELS: {
                "GetModelStatus": ("StatusRequest", self._status),
                "HandleReloadConfigRequest": ("All", self._reload),
            },
            _HEALTH: {"Check": ("HealthRequest", self._health)},
        }
        return [
            grpc.method_handlers_generic_handler(
                service, {name: self._guarded(f"/{service}/{name}", *method) for name, method in methods.items()}
            )
            for service, methods in services.items()
        ]

    def _guarded(self, route: str, message: str, method: _Method) -> "grpc.RpcMethodHandler[bytes, bytes]":
        site, is_probe = self._site, _HEALTH in route

        async def handle(data: bytes, context: Any) -> bytes:
            record, start, status = Record(), perf_counter(), CLIENT_LEFT
            try:
                if site.settings.api_key is not None and not is_probe:
                    _require_key(site.settings.api_key, dict(context.invocation_metadata()))
                with site.gate.hold(0 if is_probe else 1):
                    response = await method(_parsed(message, data), len(data), record)
                status = 200
                return bytes(response.SerializeToString())
            except Exception as error:
                refusal = as_refusal(error)
                status = refusal.status
                context.set_code(_CODES.get(status, grpc.StatusCode.INTERNAL))
                context.set_details(refusal.message[:2000])  # a client drops the answer if its headers are large
                return b""
            finally:
                if not is_probe:  # once the answer is on its way
                    client = context.peer().partition(":")[2].rpartition(":")[0]
                    facts = route, f"gRPC {route}", client, record, status, perf_counter() - start
                    asyncio.get_running_loop().call_soon(report, site.metrics, *facts)

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _version(self, spec: Any, record: Record) -> Version:
        record.model = self._repository.offer(spec.name).name
        version = await self._repository.find(spec.name, *_choice(spec))
        record.counts["version"] = version.number
        return version

    async def _predict(self, request: Any, size: int, record: Record) -> Any:
        version = await self._version(request.model_spec, record)
        call = await prepared(size, partial(tf_calls.predict, version.signatures, request))
        response = await finish(version, size, call)
        _fill_spec(response.model_spec, record, call)
        return response

    async def _on_examples(self, method: str, message: str, request: Any, size: int, record: Record) -> Any:
        version = await self._version(request.model_spec, record)
        call = await prepared(size, partial(tf_calls.on_examples, method, version.signatures, request))
        response = MESSAGES[message](result=await finish(version, size, call))
        _fill_spec(response.model_spec, record, call)
        return response

    async def _tasks(self, request: Any, size: int, record: Record) -> Any:
        if not request.tasks:
            raise Refusal(400, "The request has no tasks.")
        version, response = (
            await self._version(request.tasks[0].model_spec, record),
            MESSAGES["MultiInferenceResponse"](),
        )
        for call in await prepared(size, partial(tf_calls.tasks, version.signatures, request)):
            result = await finish(version, size, call)
            field = "regression_result" if hasattr(result, "regressions") else "classification_result"
            _fill_spec(response.results.add(**{field: result}).model_spec, record, call)
        return response

    async def _metadata(self, request: Any, size: int, record: Record) -> Any:
        if set(request.metadata_field) != {"signature_def"}:
            raise Refusal(400, "metadata_field must be signature_def.")
        version, response = await self._version(request.model_spec, record), MESSAGES["MetadataResponse"]()
        packed = response.metadata["signature_def"]
        packed.type_url, packed.value = "type.googleapis.com/tensorflow.serving.SignatureDefMap", version.signature_map
        _fill_spec(response.model_spec, record, None)
        return response

    async def _status(self, request: Any, size: int, record: Record) -> Any:
        response = MESSAGES["StatusResponse"]()
        for one in self._repository.offer(request.model_spec.name).statuses(*_choice(request.model_spec)):
            error = one["status"]["error_message"].encode(errors="replace")
            status = {"error_code": _UNKNOWN_ERROR if error else 0, "error_message": error}
            response.model_version_status.add(version=int(one["version"]), state=STATES[one["state"]], status=status)
        return response

    async def _reload(self, request: Any, size: int, record: Record) -> Any:
        raise Refusal(501, "No request may name a file. Change the file of --model-config, which is read again.")

    async def _health(self, request: Any, size: int, record: Record) -> Any:
        """No name stands for the whole server. A probe may also leave out a name's package."""
        names = ("", _PREDICTION, _MODELS, _HEALTH)
        if not any(request.service in (name, name.rpartition(".")[2]) for name in names):
            raise Refusal(404, f"There is no service {request.service!r:.80}.")
        return MESSAGES["Health"](status=_SERVING)


def _require_key(key: str, metadata: dict[str, str]) -> None:
    if not has_key(key, metadata.get("authorization", ""), metadata.get("x-api-key", "")):
        raise Refusal(401, "The API key is missing or wrong. Send the metadata `authorization: Bearer KEY`.")


def _parsed(message: str, data: bytes) -> Any:
    try:
        return MESSAGES[message].FromString(data)
    except DecodeError:
        raise Refusal(400, "The request is not this method's message.") from None


def _choice(spec: Any) -> tuple[int | None, str | None]:
    return spec.version.value if spec.HasField("version") else None, spec.version_label or None


def _fill_spec(spec: Any, record: Record, call: Call[Any] | None) -> None:
    spec.name, spec.signature_name = record.model, call.signature.name if call else ""
    spec.version.SetInParent()
    spec.version.value = record.counts["version"]
