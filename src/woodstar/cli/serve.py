"""`woodstar serve`"""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, Typer

from woodstar.cli.options import DEFAULT_MODEL, ModelOptions, with_option_groups
from woodstar.serve.settings import Settings

if TYPE_CHECKING:
    from woodstar.serve.catalog import Served

app = Typer()

_NAMED = re.compile(r"([\w.:@/-]+)=(.+)", re.DOTALL)
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^\s/]+")
_KEY = re.compile(r"[!-~]+")
_KEY_VARIABLE = "WOODSTAR_API_KEY"


@app.command()
@with_option_groups
def serve(
    models: Annotated[
        list[str] | None, Argument(metavar="[NAME=]MODEL...", help="Each a GGUF file, a folder or a hub name.")
    ] = None,
    *,
    host: Annotated[str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")] = Settings.host,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any that is free.")] = Settings.port,
    workers: Annotated[
        int, Option(min=1, max=256, metavar="N", help="Processes. They share the weights, and divide the cores.")
    ] = Settings.workers,
    api_key: Annotated[
        str | None, Option(metavar="KEY", help=f"Ask clients for this key. By default, {_KEY_VARIABLE}.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="URL", help="Let web pages from this origin in, or from any with *. May be repeated."),
    ] = None,
    max_requests: Annotated[
        int, Option(min=1, metavar="N", help="How many may run or wait in a worker. More get 429.")
    ] = Settings.max_requests,
    kv_memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="For the KV caches of all workers and models. By default, half of what is free."),
    ] = None,
    drain_seconds: Annotated[
        int, Option(min=0, metavar="N", help="How long requests get to finish after SIGTERM.")
    ] = Settings.drain_seconds,
    chat_template_kwargs: Annotated[
        str, Option(metavar="JSON", help='The template\'s variables, such as {"enable_thinking": false}.')
    ] = "{}",
    loading: ModelOptions,
) -> None:
    """Serve models over OpenAI's and Anthropic's HTTP APIs, with a chat page at /."""
    from woodstar.store.sizes import parse_size

    settings = Settings(
        host=host,
        port=port,
        workers=workers,
        api_key=_checked_key(api_key),
        origins=tuple(map(_checked_origin, allow_origin or ())),
        max_requests=max_requests,
        drain_seconds=drain_seconds,
    )
    sources = _by_name(models or [DEFAULT_MODEL])
    variables = _checked_variables(chat_template_kwargs)
    kv_bytes = None if kv_memory is None else parse_size(kv_memory, "--kv-memory")

    from woodstar.serve import supervisor
    from woodstar.serve.language.loading import serve_language_models

    def load() -> "list[Served]":
        options = _for_workers(loading, workers)
        loaded = {name: options.load(source) for name, source in sources.items()}
        return [*serve_language_models(loaded, workers, kv_bytes, variables)]

    supervisor.serve(settings, load)


def _by_name(arguments: list[str]) -> dict[str, str]:
    """A file is known by its name without .gguf, a folder by its own, and a hub name by itself."""
    sources: dict[str, str] = {}
    for argument in arguments:
        name, source = argument, argument
        if os.path.lexists(argument):
            name = Path(os.path.abspath(argument)).name.removesuffix(".gguf")  # noqa: PTH100 (it must not follow links)
        elif match := _NAMED.fullmatch(argument):
            name, source = match.groups()
        if name in sources:
            raise BadParameter(f"two are called {name}. Name them, as in NAME=MODEL.", param_hint="the models")
        sources[name] = source
    return sources


def _checked_key(given: str | None) -> str | None:
    """An empty one is a mistake, and must not leave the server open."""
    key = os.environ.get(_KEY_VARIABLE) if given is None else given
    if key is not None and not _KEY.fullmatch(key):
        where = _KEY_VARIABLE if given is None else "'--api-key'"
        raise BadParameter("a key is one or more ASCII characters, with no spaces.", param_hint=where)
    return key


def _checked_origin(given: str) -> str:
    origin = given.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise BadParameter(f"{given!r} is not like https://example.com:8443.", param_hint="'--allow-origin'")
    return origin


def _checked_variables(text: str) -> dict[str, Any]:
    try:
        variables = json.loads(text)
    except ValueError:
        variables = None
    if not isinstance(variables, dict):
        raise BadParameter("it must be a JSON object.", param_hint="'--chat-template-kwargs'")
    return variables


def _for_workers(loading: ModelOptions, workers: int) -> ModelOptions:
    """Threads spin while they wait for each other, so all workers together must not have more than there are cores."""
    from woodstar.runtime import topology

    if workers == 1:
        return loading
    cpus = None if loading.affinity is None else topology.parse_affinity(loading.affinity)
    threads = loading.threads or max(1, topology.default_threads(cpus)[0] // workers)
    if cpus is None and topology.choose_cpus(threads):  # every worker would be kept to the same NUMA node
        return replace(loading, threads=threads, affinity=topology.show_cpus(os.sched_getaffinity(0)))
    return replace(loading, threads=threads)
