"""The process in which chat templates run, as they do in transformers. `chat_sandbox` starts it, and has its limits.

It is run as a script, and imports nothing of Woodstar's, so that it starts quickly and stays small.
"""

import json
import marshal
import resource
import signal
import sys
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NoReturn

sys.path += sys.argv[2:]  # after the standard library

from jinja2 import Template, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_PROBLEM_LENGTH = 500


class _Refusal(Exception):
    """The template's own `raise_exception`."""


class _Generation(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's own attribute)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _json_filter(mark: str) -> Callable[..., str]:
    """Unlike Jinja's own tojson, it escapes no HTML and keeps the keys' order. It never escapes `mark`."""

    def to_json(
        value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
    ) -> str:
        text = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
        return text.replace(json.dumps(mark)[1:-1], mark) if ensure_ascii and mark else text

    return to_json


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


def _date(percent: str | None, /, format: str) -> str:
    return datetime.now().strftime(format) if percent is None else format.replace("%", percent)


@lru_cache(maxsize=16)
def _compiled(source: str, mark: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, "jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _json_filter(mark)
    return sandbox.from_string(source)


def _render(source: str, variables: dict[str, Any] | None, mark: str, percent: str | None, longest: int) -> str:
    """With no variables, it only compiles."""
    template, parts, length = _compiled(source, mark), [], 0
    functions = {"raise_exception": _refuse, "strftime_now": partial(_date, percent)}
    for part in () if variables is None else template.generate(functions | variables):
        parts.append(part)
        if (length := length + len(part)) > longest:
            raise OverflowError(f"it wrote more than {longest:,} characters")
    return "".join(parts)


def _answer(request: bytes, longest: int, memory: int) -> tuple[bool, str]:
    """Whether it worked; and the text, or else what to say of the template."""
    try:
        source, variables, mark, percent = marshal.loads(request)
        return True, _render(source, variables, mark, percent, longest)
    except _Refusal as error:
        problem = f"refuses these messages: {error}"
    except TemplateSyntaxError as error:
        problem = f"is not valid Jinja, at line {error.lineno}: {error.message}"
    except MemoryError:
        problem = f"needs more than {memory // 10**6:,} MB of memory"
    except (RecursionError, SyntaxError):  # Python's compiler has limits of its own on nesting
        problem = "nests its blocks, expressions or recursion too deep"
    except Exception as error:  # a template can fail in any way that Python can
        problem = f"failed on these messages: {str(error) or type(error).__name__}"
    return False, problem[:_PROBLEM_LENGTH]


def main() -> None:
    """Answers requests until its input ends."""
    inherited, hard = resource.getrlimit(resource.RLIMIT_AS)
    memory = int(sys.argv[1]) if inherited == resource.RLIM_INFINITY else min(int(sys.argv[1]), inherited)
    resource.setrlimit(resource.RLIMIT_AS, (memory, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The timer's signal ends the process, even within one long call of C code. Both of these are inherited.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    while True:
        try:
            request, seconds, longest = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_PROF, seconds)
        answer = _answer(request, longest, memory)
        signal.setitimer(signal.ITIMER_PROF, 0)
        marshal.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
