"""Requests' bodies as they come in: read within limits, and checked against their fields."""

import asyncio
import os
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope

from woodstar.serve import settings
from woodstar.serve.refusals import Refusal

CLIENT_LEFT = 499  # nginx's status for the log
# In a request's scope once all of its body is here. It holds the tasks of all the requests that the worker has.
ARRIVED = "woodstar.arrived"

_Item = TypeVar("_Item")

JsonObject = dict[str, Any]
# A plain list would report each bad item, and a body with millions of them would hold the GIL for a minute.
ListOf = Annotated[list[_Item], Field(fail_fast=True)]
# Fields that would change the answer, each with the values that ask for nothing. An empty one never asks for anything.
Unsupported = dict[str, tuple[object, ...]]


async def read_body(scope: Scope, receive: Receive) -> bytes:
    if ARRIVED in scope and (message := await receive())["type"] == "http.request":
        require_small(len(message["body"]))
        return bytes(message["body"])
    request = Request(scope, receive)
    require_small(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    try:
        async with asyncio.timeout(settings.BODY_SECONDS):
            async for chunk in request.stream():
                chunks.append(chunk)
                require_small(size := size + len(chunk))
    except TimeoutError:
        raise Refusal(408, f"The request's body did not arrive within {settings.BODY_SECONDS} seconds.") from None
    except ClientDisconnect:
        raise Refusal(CLIENT_LEFT, "The client left.") from None
    return b"".join(chunks)


async def until_client_leaves(receive: Receive) -> None:
    """After the body has been read."""
    while (await receive())["type"] != "http.disconnect":
        pass


def require_small(size: int) -> None:
    if size > settings.MAX_BODY_BYTES:
        raise Refusal(413, f"The request's body is over {settings.MAX_BODY_BYTES:,} bytes, the limit.")


def parse_object(body: bytes, *, allow_nan: bool) -> JsonObject:
    try:
        given = from_json(body.decode("utf-8-sig"), allow_inf_nan=allow_nan, cache_strings=False)
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON in UTF-8, or is nested too deep: {error}.") from None
    if not isinstance(given, dict):
        raise Refusal(400, "The body must be a JSON object.")
    return given


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


class Fields(BaseModel):
    """Null means absent. An unknown field is ignored, unless it is one that would change the answer."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    unsupported: ClassVar[Unsupported] = {}
    allow_nan: ClassVar[bool] = False

    @classmethod
    def parse(cls, body: bytes) -> Self:
        given = parse_object(body, allow_nan=cls.allow_nan)
        for name, harmless in cls.unsupported.items():
            if given.get(name) and given[name] not in harmless:
                message = f"Woodstar has no {name}, and would answer differently without it. Leave it out."
                raise Refusal(400, message, code="unsupported_parameter", param=name)
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            name = str(first["loc"][0])
            place = ".".join(map(str, first["loc"])) if first["type"] == "missing" else name
            raise Refusal(400, f"{place}: {first['msg']}.", param=name) from None
