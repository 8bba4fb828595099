"""Why a request gets no answer, in the words that its client expects."""

import re
import traceback
from typing import Any

from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from woodstar.errors import WoodstarError
from woodstar.progress import note
from woodstar.serve.bodies import json_response

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "api_error",
}
_RANKING_PATH = re.compile(r"/v2(/|$)|/v1/models/[^/]+(:(predict|classify|regress)$|/metadata$|/versions/|/labels/)")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Refusal(Exception):
    """Clients retry 408, 409, 429 and 5xx, so input that can never work gets none of those."""

    def __init__(self, status: int, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param

    def body(self) -> dict[str, Any]:
        """It is both OpenAI's form and Anthropic's."""
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {
            "type": "error",
            "error": {"message": self.message, "type": kind, "param": self.param, "code": self.code},
        }

    async def send(self, scope: Scope, receive: Receive, send: Send) -> None:
        """An ASGI application. The clients of ranking models take an error to be a string."""
        body = {"error": self.message} if _RANKING_PATH.match(scope["path"]) else self.body()
        await json_response(body, self.status, _HEADERS.get(self.status))(scope, receive, send)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, WoodstarError):
        return Refusal(400, str(error))
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"{error.detail}.")
    # The error's own text may quote a prompt.
    note("".join(["Traceback:\n", *traceback.format_tb(error.__traceback__), type(error).__name__]))
    return Refusal(500, f"This is a fault in Woodstar: {type(error).__name__}. The server's log has the traceback.")
