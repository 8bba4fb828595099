"""Why a request gets no answer, in the words that its client expects."""

import traceback
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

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
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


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

    def response(self) -> Response:
        return json_response(self.body(), self.status, _HEADERS.get(self.status))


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
