"""`woodstar serve`"""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from woodstar.cli.checks import as_mistake, check_number, check_size, read_cpus, read_size
from woodstar.cli.options import (
    DEFAULT_MODEL,
    ModelOptions,
    OpsFiles,
    TemplateOptions,
    with_option_groups,
)
from woodstar.errors import WoodstarError
from woodstar.serve.names import by_name
from woodstar.serve.settings import KEY_VARIABLE, Settings, checked_key, checked_origin

if TYPE_CHECKING:
    from woodstar.serve.catalog import Catalog

app = Typer()


@app.command()
@with_option_groups
def serve(
    models: Annotated[
        list[str] | None,
        Argument(metavar="[NAME=]MODEL...", help="Each a language model, a ranking model, or a folder of versions."),
    ] = None,
    *,
    host: Annotated[str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")] = Settings.host,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any that is free.")] = Settings.port,
    grpc_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Also answer TensorFlow Serving's gRPC API.")
    ] = None,
    workers: Annotated[
        int, Option(min=1, max=256, metavar="N", help="Processes. They share the weights, and divide the cores.")
    ] = Settings.workers,
    api_key: Annotated[
        str | None, Option(metavar="KEY", help=f"Ask clients for this key. By default, {KEY_VARIABLE}.")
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
        Option(
            metavar="SIZE",
            callback=check_size,
            help="For the KV caches of all workers and models. By default, half of what is free.",
        ),
    ] = None,
    drain_seconds: Annotated[
        int, Option(min=0, metavar="N", help="How long requests get to finish after SIGTERM.")
    ] = Settings.drain_seconds,
    template: TemplateOptions,
    model_config: Annotated[
        Path | None,
        Option(metavar="FILE", help="TensorFlow Serving's model config: ranking models and their versions."),
    ] = None,
    poll_seconds: Annotated[
        float,
        Option(
            min=0,
            max=86400,
            metavar="S",
            callback=check_number,
            help="How often versions and the config are looked at. 0 is never.",
        ),
    ] = 1,
    ops: OpsFiles = None,
    loading: ModelOptions,
) -> None:
    """Serve models over HTTP and gRPC.

    It speaks the APIs of OpenAI, Anthropic, TensorFlow Serving and KServe, and has a chat page.
    """
    with as_mistake(KEY_VARIABLE if api_key is None else "'--api-key'"):
        key = checked_key(os.environ.get(KEY_VARIABLE) if api_key is None else api_key)
    with as_mistake("'--allow-origin'"):
        origins = tuple(map(checked_origin, allow_origin or ()))
    with as_mistake("the models"):
        sources = by_name(models or ([] if model_config else [DEFAULT_MODEL]))
    settings = Settings(
        host=host,
        port=port,
        grpc_port=grpc_port,
        workers=workers,
        api_key=key,
        origins=origins,
        max_requests=max_requests,
        drain_seconds=drain_seconds,
    )

    from woodstar.serve import supervisor
    from woodstar.serve.loading import load_catalog

    def load() -> "Catalog":
        options = _for_workers(loading, workers)
        catalog = load_catalog(
            sources,
            options.load_any,
            workers=workers,
            kv_bytes=read_size(kv_memory),
            template_variables=template.variables() or {},
            model_config=model_config,
            threads=options.threads,
            ops_files=ops or (),
            poll_seconds=poll_seconds,
        )
        if loading.memory is not None and not catalog.language:
            raise WoodstarError("--memory is for a language model, and none is served.")
        return catalog

    supervisor.serve(settings, load)


def _for_workers(loading: ModelOptions, workers: int) -> ModelOptions:
    """Threads spin while they wait for each other, so all workers together must not have more than there are cores."""
    from woodstar.runtime import topology

    if workers == 1:
        return loading
    cpus = read_cpus(loading.affinity)
    threads = loading.threads or max(1, topology.default_threads(cpus)[0] // workers)
    if cpus is None and topology.choose_cpus(threads):  # every worker would be kept to the same NUMA node
        return replace(loading, threads=threads, affinity=topology.show_cpus(os.sched_getaffinity(0)))
    return replace(loading, threads=threads)
