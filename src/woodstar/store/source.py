"""What a MODEL name means."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.bundle import Kind, bundle_kind
from woodstar.formats.gguf import split_parts
from woodstar.formats.inside import require_inside
from woodstar.formats.safetensors import weight_files
from woodstar.formats.source_file import SourceFile, unreadable
from woodstar.store import hub_cache
from woodstar.store.hub_name import HubName
from woodstar.store.ranking_names import models_near, ranking_files, ranking_format, ranking_root
from woodstar.store.selection import SMALL_FILES

_MODEL_FILE_ENDINGS = (".safetensors", ".json", ".jinja", ".model")


@dataclass(frozen=True)
class Source:
    """`path` is a file or a folder, and `files` are all that a model loaded from it depends on.

    `name` is the hub name, or else the absolute path.
    """

    name: str
    path: Path
    files: tuple[Path, ...]


def resolve(
    model: str | os.PathLike[str], *, weights: bool = True, check_config: Callable[[Path], None] | None = None
) -> Source:
    """Find a model, and download it if it is on the hub and not yet here. A path wins over a hub name.

    With `weights=False` only a tokenizer is wanted, so a repository's safetensors files are not downloaded.
    `check_config` gets a folder with a repository's config.json, and may refuse the model before its weights come.
    """
    text = os.fspath(model)
    if not text:
        raise WoodstarError("The model's name is empty. Give a GGUF file, a folder, or a hub name such as owner/name.")
    path = local_path(text)
    try:
        if weights and path.suffix in _MODEL_FILE_ENDINGS and path.is_file():
            raise WoodstarError(f"{path} is only a part of a model. Give its Hugging Face folder, {path.parent}.")
        if is_ranking_model(text):
            raise WoodstarError(f"{path} is a ranking model. Run it with `woodstar predict`, or woodstar.Program.")
        if _exists(path):
            return _source(str(path), path)
        name = HubName.parse(model) if isinstance(model, str) else None
        if name is None:
            raise WoodstarError(
                f"{text} does not exist.{_suggestion(path)} "
                "A model is a GGUF file, a Hugging Face folder, or a hub name such as owner/name."
            )
        found = hub_cache.find(name, weights=weights)
        if found is None:
            from woodstar.store.hub import download

            found = download(name, weights=weights, hint=_suggestion(path), check_config=check_config)
        return _source(str(name), found)
    except OSError as error:
        raise unreadable(Path(error.filename or text), error) from error


def is_language_model(model: str) -> bool:
    """By its look, for a command that takes both kinds. A name within a folder that exists is a mistyped path."""
    path = local_path(model)
    if os.path.exists(path):  # noqa: PTH110 (it never raises)
        has_config = os.path.exists(path / "config.json")  # noqa: PTH110
        return has_config or _is_gguf(path) or bundle_kind(path) == Kind.LANGUAGE
    is_hub_name = HubName.parse(model) is not None and not os.path.exists(path.parent)  # noqa: PTH110
    return path.suffix.lower() == ".gguf" or (is_hub_name and path.suffix.lower() not in (".onnx", ".pb"))


def _is_gguf(path: Path) -> bool:
    """Ollama keeps its files under names with no ending."""
    return path.suffix.lower() == ".gguf" or (path.is_file() and SourceFile(path).start(4) == b"GGUF")


def is_ranking_model(model: str | os.PathLike[str]) -> bool:
    path = local_path(os.fspath(model))
    try:
        # Some Hugging Face folders also hold an export.
        return bool(os.fspath(model) and ranking_format(path)) and not (path / "config.json").exists()
    except OSError:
        return False


def resolve_ranking(model: str | os.PathLike[str]) -> Source:
    """Find an ONNX file, a SavedModel folder or a frozen GraphDef."""
    text = os.fspath(model)
    path = local_path(text)
    expected = "A ranking model is an .onnx file, a SavedModel folder, or a frozen GraphDef in a .pb or .pbtxt file."
    try:
        if not text or not _exists(path):
            raise WoodstarError(f"{text or 'A model with no name'} does not exist.{_suggestion(path)} {expected}")
        if ranking_format(path):
            root = ranking_root(path)
            return Source(str(root), root, ranking_files(root))
        hint = "".join(f" Did you mean {near}?" for near in models_near(path)[:1]) if path.is_dir() else ""
        raise WoodstarError(f"{path} is not a ranking model.{hint} {expected}")
    except OSError as error:
        raise unreadable(Path(error.filename or text), error) from error


def from_anywhere(name: str) -> str:
    """The same file or hub name, for a process with another working folder."""
    return str(local_path(name)) if os.path.lexists(local_path(name)) else name


def local_path(text: str) -> Path:
    """Links are kept, since the other parts of a split model lie beside the link, not beside its target."""
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (pathlib's raises for an unknown ~user)
    if ".." not in path.parts:
        return path
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))


def _source(name: str, path: Path) -> Source:
    if path.is_file():
        return Source(name, path, tuple(split_parts(path)))
    if not path.is_dir():
        raise WoodstarError(f"{path} is a pipe or a device. A model is mapped into memory, so save it to a file first.")
    files = sorted(file for file in path.iterdir() if file.is_file())
    ggufs = [file.name for file in files if file.suffix.lower() == ".gguf"]
    if ggufs and not any(file.suffix == ".safetensors" for file in files):
        raise WoodstarError(f"{path} is a folder of GGUF files. Name one of them, such as {path / ggufs[0]}.")
    files = [file for pattern in SMALL_FILES for file in path.glob(pattern) if file.is_file()]
    has_modules = path / "modules.json" in files  # of sentence-transformers
    for folder in (path, *(path.glob("[0-9]*_*/") if has_modules else ())):
        with suppress(WoodstarError):  # a tokenizer's folder has no weights, and loading reports any other fault
            files += weight_files(folder)
    for file in files:
        require_inside(path, file)
    return Source(name, path, tuple(sorted(set(files))))


def _exists(path: Path) -> bool:
    """Raises if the system won't say, as in a forbidden folder. From Python 3.14 on, `Path.exists` hides that."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return True


def _suggestion(missing: Path) -> str:
    from difflib import get_close_matches

    names = [sibling.name for sibling in missing.parent.glob("*")]
    return "".join(f" Did you mean {missing.parent / name}?" for name in get_close_matches(missing.name, names, 1, 0.8))
