"""Runs a chat template as transformers does, within limits: a template is code, and comes with the model."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, nodes, pass_context
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from woodstar.errors import WoodstarError
from woodstar.progress import printable

MAX_SECONDS = 10.0
MAX_LENGTH = 64_000_000
_MAX_NUMBER_BITS = 4096


@dataclass(frozen=True)
class _Run:
    deadline: float
    mark: str


_run: ContextVar[_Run] = ContextVar("run")


class _Refusal(Exception):
    """The template's own `raise_exception`."""


def render(source: str, variables: Mapping[str, Any], mark: str, model: str) -> str:
    """`mark` is a character that tojson never escapes, and that error messages leave out."""
    token = _run.set(_Run(time.thread_time() + MAX_SECONDS, mark))
    try:
        parts, length = [], 0
        for part in _compiled(source).generate(variables):
            parts.append(part)
            _require_length(length := length + len(part))
        return "".join(parts)
    except _Refusal as error:
        problem = f"refuses these messages: {error}"
    except TemplateSyntaxError as error:
        problem = f"is not valid Jinja, at line {error.lineno}: {error.message}"
    except Exception as error:  # a template can fail in any way that Python can
        problem = f"failed on these messages: {str(error) or type(error).__name__}"
    finally:
        _run.reset(token)
    raise WoodstarError(f"The chat template of {model} {printable(problem.replace(mark, '')[:500]).rstrip('.')}.")


def require_valid(source: str, file: str) -> None:
    try:
        _compiled(source)
    except TemplateSyntaxError as error:
        problem = printable(str(error.message)[:500]).rstrip(".")
        raise WoodstarError(f"{file} is not valid Jinja, at line {error.lineno}: {problem}.") from None
    if "messages" not in source:
        raise WoodstarError(f"{file} is no chat template: it never uses `messages`.")


def _require_time() -> None:
    if time.thread_time() > _run.get().deadline:
        raise TimeoutError(f"it ran for more than {MAX_SECONDS:g} seconds")


def _require_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise OverflowError(f"it made a text or list longer than {MAX_LENGTH:,}")


# Jinja would run a filter at compile time if it did not take the context.
@pass_context
def _timed(_: Context, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _require_time()
        yield item


@pass_context
def _bounded(_: Context, text: str) -> str:
    _require_length(len(text))
    return text


class _AddLimits(NodeTransformer):
    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = nodes.Filter(node.iter, "timed", [], [], None, None, lineno=node.lineno)
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return nodes.Filter(self.generic_visit(node), "bounded", [], [], None, None, lineno=node.lineno)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**"})

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _require_time()
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        lengths = [len(side) for side in (left, right) if isinstance(side, str | list | tuple)]
        numbers = [side for side in (left, right) if isinstance(side, int)]
        if len(numbers) == 2:
            if (left.bit_length() * right if operator == "**" else left.bit_length()) > _MAX_NUMBER_BITS:
                raise OverflowError(f"it made a number of more than {_MAX_NUMBER_BITS:,} bits")
        else:
            _require_length(sum(lengths) * (numbers[0] if numbers and operator == "*" else 1))
        return super().call_binop(context, operator, left, right)


class _Generation(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's own attribute)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Unlike Jinja's own, it escapes no HTML and keeps the keys' order."""
    text = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
    mark = _run.get().mark
    return text.replace(json.dumps(mark)[1:-1], mark) if ensure_ascii else text


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


@lru_cache(maxsize=16)
def _compiled(source: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, "jinja2.ext.loopcontrols"])
    sandbox.filters.update(tojson=_to_json, timed=_timed, bounded=_bounded)
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda format: datetime.now().strftime(format))
    return sandbox.from_string(_AddLimits().visit(sandbox.parse(source)).set_environment(sandbox))
