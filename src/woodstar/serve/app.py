"""Puts the routes together, behind their guards."""

import asyncio
from importlib.resources import files

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from woodstar.serve.bodies import json_response
from woodstar.serve.guard import CheckCaller, CheckKey
from woodstar.serve.language.routes import language_routes
from woodstar.serve.metrics import HEALTH_PATHS, METRICS_PATHS, Observe
from woodstar.serve.refusals import as_refusal
from woodstar.serve.site import Site

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def make_app(site: Site, *, on_loopback: bool) -> ASGIApp:
    settings = site.settings
    app: ASGIApp = _Refuse(Router(all_routes(site), redirect_slashes=False))
    if settings.api_key is not None:
        app = CheckKey(app, settings.api_key, {*HEALTH_PATHS, *_PAGE})
    if settings.origins:  # outside the key, which a browser's preflight never has
        app = CORSMiddleware(app, settings.origins, ["GET", "POST"], ["*"], allow_private_network=True)
    return Observe(CheckCaller(app, settings, on_loopback), site.metrics)


def all_routes(site: Site) -> list[Route]:
    async def health(request: Request) -> Response:
        """A worker takes no connection until its models are warm. KServe's answers are named as their paths."""
        last = request.scope["path"].rpartition("/")[2]
        return json_response({"status": "ok"} if last == "health" else {last: True})

    async def metrics(request: Request) -> Response:
        return Response(await asyncio.to_thread(site.metrics.render), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def model(request: Request) -> Response:
        return json_response(site.catalog.describe(request.path_params["name"]))

    folder = files("woodstar.serve") / "page"
    page = [
        Route(path, Response((folder / file).read_bytes(), 200, _PAGE_HEADERS, kind), methods=["GET"])
        for path, (file, kind) in _PAGE.items()
    ]
    routes = [
        *language_routes(site),
        *page,
        *(Route(path, health) for path in HEALTH_PATHS),
        *(Route(path, metrics) for path in METRICS_PATHS),
        Route("/v1/models/{name:path}", model),
    ]
    if site.catalog.ranking:
        from woodstar.serve.ranking.routes import ranking_routes

        routes[:0] = ranking_routes(site, site.catalog.ranking)
    return routes


class _Refuse:
    """Answers with whatever a route raises. A route that has begun its response raises nothing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # with this, the router raises its 404 and 405 instead of answering in plain text
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            await as_refusal(error).send(scope, receive, send)
