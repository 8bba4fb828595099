"""Calls the functions with which users define ops."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.builder.public import PublicBuilder
from woodstar.compiler.frontends.problems import Unsupported

UserOps: TypeAlias = Mapping[str, Callable[..., Any]]


def call_user_op(
    function: Callable[..., Any], g: Builder, inputs: Sequence[Any], attributes: Mapping[str, object]
) -> list[Any]:
    """The function gets the builder, the node's inputs, and those of its attributes that it names."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        attributes = {name: value for name, value in attributes.items() if name in parameters}
    try:
        result = function(PublicBuilder(g), *inputs, **attributes)
    except Exception as error:
        raise Unsupported(f"your definition raised {type(error).__name__}: {error}") from error
    results = list(result) if isinstance(result, tuple | list) else [result]
    for each in results:
        if not isinstance(each, Tensor):
            raise Unsupported(f"your definition returned {each!r:.80}, which is not a tensor")
    return results
