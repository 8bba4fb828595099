"""One process that answers requests."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial

from woodstar.serve.app import make_app
from woodstar.serve.catalog import Catalog
from woodstar.serve.connection import HttpServer
from woodstar.serve.guard import is_loopback
from woodstar.serve.listener import FairListener, Loads
from woodstar.serve.metrics import Metrics
from woodstar.serve.settings import Settings
from woodstar.serve.site import make_site

# They parse requests and render templates. More would only queue for the GIL, ahead of the thread that runs steps.
_PREPARING_THREADS = 4


class Worker(HttpServer):
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        metrics: Metrics,
        bound: socket.socket,
        loads: Loads,
        number: int,
        grpc_bound: socket.socket | None = None,
    ) -> None:
        self._site = make_site(settings, catalog, metrics, partial(loads.add, number))
        self._loads, self._number, self._grpc_bound = loads, number, grpc_bound
        self._grpc = AsyncExitStack()
        self._listener = FairListener(bound, loads, number)
        app = make_app(self._site, on_loopback=is_loopback(self._listener.getsockname()[0]))
        super().__init__(app, settings.drain_seconds)

    def work(self) -> None:
        asyncio.run(self._work())

    async def _work(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_PREPARING_THREADS))
        async with self._site.catalog.running(self._site.metrics), self._grpc:
            if self._grpc_bound and self._site.catalog.ranking:
                from woodstar.serve.ranking.tf_grpc import serving_grpc

                await self._grpc.enter_async_context(
                    serving_grpc(self._site, self._site.catalog.ranking, self._grpc_bound)
                )
            await self.serve([self._listener])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._listener.listen()
        self._loads.arrive(self._number)
        self._site.metrics.workers.set(1)
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._loads.depart(self._number)
        self._site.metrics.workers.set(0)
        await asyncio.gather(super().shutdown(sockets), self._grpc.aclose())
