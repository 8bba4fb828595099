"""Where models keep their chat templates. Each reader returns the templates by name, and the special tokens."""

from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.gguf import read_gguf
from woodstar.formats.source_file import SourceFile, damaged
from woodstar.vocab.importers.folder import named_tokens, read_config, read_optional
from woodstar.vocab.importers.gguf import special_ids

MAX_TEMPLATE_BYTES = 1_000_000

Found = tuple[dict[str, str], dict[str, str]]

GGUF_KEYS = {"default": "tokenizer.chat_template", "tool_use": "tokenizer.chat_template.tool_use"}
_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
GGUF_TOKENS = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}


def read_file(path: Path) -> Found:
    metadata = read_gguf(path).metadata
    try:
        ids = special_ids(metadata)
    except WoodstarError as error:
        raise damaged(path, str(error)) from None
    tokens = {name: metadata["tokenizer.ggml.tokens"][ids[key]] for key, name in GGUF_TOKENS.items() if key in ids}
    return _checked({name: metadata.get(key) for name, key in GGUF_KEYS.items()}, path), tokens


def read_folder(folder: Path) -> Found:
    config = read_config(folder)
    files = {name: read_text(folder / file) for name, file in _FILES.items() if (folder / file).is_file()}
    found = files or config.get("chat_template") or read_optional(folder / "chat_template.json").get("chat_template")
    if isinstance(found, list) and all(isinstance(entry, dict) for entry in found):
        found = {str(entry.get("name")): entry.get("template") for entry in found}
    named = found if isinstance(found, dict) else {"default": found}
    return _checked({name: named.get(name) for name in _FILES}, folder), named_tokens(config)


def read_text(path: Path) -> str:
    file = SourceFile(path)
    _require_short(file.size, path)
    try:
        return file.read(0, file.size).tobytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise WoodstarError(f"{path} is not UTF-8, at byte {error.start:,}. Save it as UTF-8.") from None


def _require_short(size: int, path: Path) -> None:
    if size > MAX_TEMPLATE_BYTES:
        raise WoodstarError(f"The chat template in {path} has {size:,} bytes, and the limit is {MAX_TEMPLATE_BYTES:,}.")


def _checked(templates: dict[str, object], path: Path) -> dict[str, str]:
    found = {}
    for name, source in templates.items():
        if isinstance(source, str):
            _require_short(len(source), path)
            found[name] = source
        elif source is not None:
            raise WoodstarError(
                f"The chat template in {path} is {source!r:.80}, and should be text. Correct or remove it."
            )
    return found
