"""What every route of a worker shares."""

from collections.abc import Callable
from dataclasses import dataclass

from woodstar.serve.catalog import Catalog
from woodstar.serve.guard import Gate
from woodstar.serve.metrics import Metrics
from woodstar.serve.settings import Settings


@dataclass(frozen=True)
class Site:
    settings: Settings
    catalog: Catalog
    metrics: Metrics
    gate: Gate


def make_site(settings: Settings, catalog: Catalog, metrics: Metrics, add_load: Callable[[int], None]) -> Site:
    def report(change: int) -> None:
        add_load(change)
        metrics.held.inc(change)

    return Site(settings, catalog, metrics, Gate(settings.max_requests, report))
