"""What a server's clients and operators may use. A route's fields are those of the protocol that it copies."""

import ast
from unittest.mock import MagicMock, patch

from tests.runtime.replay import ROOT
from woodstar.serve.app import all_routes
from woodstar.serve.metrics import Metrics


def routes():
    return sorted(f"{method} {one.path_format}" for one in all_routes(MagicMock()) for method in one.methods - {"HEAD"})


def methods():
    from woodstar.serve.ranking.tf_grpc import _Services

    with patch("grpc.method_handlers_generic_handler", lambda *given: given):
        services = _Services(MagicMock(), MagicMock()).handlers()
    return [f"/{service}/{method}" for service, handlers in services for method in handlers]


def metrics():
    for one in vars(Metrics()).values():
        if hasattr(one, "_labelnames"):
            name = one._name + "_total" * (one._type == "counter")
            yield f"{name}{{{', '.join(one._labelnames)}}} {one._type}"


def ray_arguments():
    """From the source, since Ray may not be installed."""
    tree = ast.parse((ROOT / "src/woodstar/serve/ray.py").read_text())
    named = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    yield f"woodstar.serve.ray:{named['application'].name}"
    for field in named["_Arguments"].body:
        if isinstance(field, ast.AnnAssign):
            aliases = (word.value.value for word in getattr(field.value, "keywords", ()) if word.arg == "alias")
            yield next(aliases, field.target.id)
