"""Which paths are ranking models, and which files those depend on."""

from pathlib import Path

from woodstar.formats.bundle import Kind, bundle_kind
from woodstar.formats.inside import inside, require_inside

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_ENDINGS = {".onnx": "ONNX", ".pb": "GraphDef", ".pbtxt": "GraphDef"}


def ranking_format(path: Path) -> str | None:
    """One of ONNX, SavedModel, GraphDef and bundle; None for a path that is missing or is no ranking model."""
    if path.is_dir():
        return "SavedModel" if any((path / name).is_file() for name in _GRAPH_FILES) else None
    if not path.is_file():
        return None
    if (kind := bundle_kind(path)) is not None:
        return "bundle" if kind == Kind.RANKING else None
    return "SavedModel" if path.name in _GRAPH_FILES else _ENDINGS.get(path.suffix.lower())


def ranking_root(path: Path) -> Path:
    """A SavedModel is its folder, also when it is named by its graph's file."""
    return path.parent if path.name in _GRAPH_FILES and path.is_file() else path


def ranking_files(root: Path) -> tuple[Path, ...]:
    """An ONNX file's external data is not among them, since only its graph says where that is."""
    if not root.is_dir():
        return (root,)
    files = [*(root / name for name in _GRAPH_FILES), *root.glob("variables/*"), *inside(root, "assets").rglob("*")]
    return tuple(sorted(require_inside(root, file) for file in files if file.is_file()))


def models_near(folder: Path) -> list[Path]:
    """What someone who names a folder may have meant: a model in it, the highest version first."""
    found = [path for path in folder.iterdir() if ranking_format(path)]
    return sorted(found, key=lambda path: (-int(path.name) if path.name.isdecimal() else 0, path.name))
