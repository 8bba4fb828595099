"""Which of a repository's files make up the model that a name asks for."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.gguf import split_parts
from woodstar.formats.safetensors import INDEX_NAME, SINGLE_NAME, read_index
from woodstar.store.hub_name import HubName

DEFAULT_QUANT = "Q4_K_M"

_TOKENIZERS = ("tokenizer.json", "tokenizer.model", "vocab.txt")
# What a folder may hold beside its weights.
SMALL_FILES = (
    *_TOKENIZERS,
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_*_config.json",
    "[0-9]*_*/config.json",
)
_MODULE_WEIGHTS = f"[0-9]*_*/{SINGLE_NAME}"  # of sentence-transformers' dense layers
_QUANT = re.compile(r"(?:^|[-._/])((?:UD-)?(?:[IT]?Q[0-9]|B?F16|F32|FP16|MXFP4)(?:_[A-Z0-9]+)*)(?=[-./])")


@dataclass(frozen=True)
class Selection:
    """Paths within the repository. `model` is the GGUF file to open, or "" for the folder."""

    model: str
    files: tuple[str, ...]


def select(name: HubName, files: Collection[str], fetch: Callable[[str], Path], *, weights: bool) -> Selection:
    """`fetch` gives a local copy of a small file. The weights come last, so they never arrive without the rest."""
    small = sorted(file for file in files if any(fnmatchcase(file, wanted) for wanted in SMALL_FILES))
    small += sorted(
        file for file in files if weights and "modules.json" in files and fnmatchcase(file, _MODULE_WEIGHTS)
    )
    has_tokenizer = any(tokenizer in files for tokenizer in _TOKENIZERS)
    if name.quant is None and not weights and has_tokenizer:
        selection = Selection("", tuple(small))
    elif name.quant is None and weights and SINGLE_NAME in files:
        selection = Selection("", (*small, SINGLE_NAME))
    elif name.quant is None and weights and INDEX_NAME in files:
        shards = sorted(set(read_index(fetch(INDEX_NAME)).values()))
        selection = Selection("", (*small, INDEX_NAME, *shards))
    else:
        first = _choose_gguf(name, files, weights)
        selection = Selection(first, tuple(str(part) for part in split_parts(Path(first))))

    required = (*selection.files, "config.json") if weights and not selection.model else selection.files
    for file in required:
        if file not in files:
            raise WoodstarError(f"{name} lacks {file:.200}, which is a part of the model. Choose another repository.")
    return selection


def _choose_gguf(name: HubName, files: Collection[str], weights: bool) -> str:
    # Vision projectors and importance matrices are GGUF files too, but not models.
    models = sorted(
        {
            str(split_parts(Path(file))[0])
            for file in files
            if file.lower().endswith(".gguf") and not re.search(r"mmproj|imatrix\.gguf$|^imatrix", Path(file).name)
        }
    )
    if not models and name.quant:
        raise WoodstarError(
            f"{name.repository} has no GGUF files for :{name.quant} to choose from. Leave that out of the name; "
            "the quant option sets the type that Hugging Face weights are converted to."
        )
    if not models:
        lacking = SINGLE_NAME if weights else " or ".join(_TOKENIZERS)
        raise WoodstarError(f"{name} has no {lacking} and no GGUF file. Choose a repository that has one.")
    if name.quant is None and len(models) == 1:
        return models[0]

    quant = name.quant or DEFAULT_QUANT
    # The file's own name settles it when several files share a quant.
    matches = [file for file in models if quant in (Path(file).name.upper(), Path(file).stem.upper())]
    matches = matches or [file for file in models if _quant_of(file) == quant]
    matches = matches or [file for file in models if _quant_of(file) == f"UD-{quant}"]
    if len(matches) == 1:
        return matches[0]
    quants = [_quant_of(file) for file in models]
    choices = [
        label if label and quants.count(label) == 1 else Path(file).name
        for file, label in zip(models, quants, strict=True)
        if not matches or file in matches
    ]
    raise WoodstarError(
        f"{name.repository} has {len(matches) or 'no'} GGUF files of type {quant}. "
        f"Choose one of {', '.join(choices)}, as in {name.repository}:{choices[0]}."
    )


def _quant_of(file: str) -> str | None:
    """`Q4_K_M` for `model.Q4_K_M.gguf` and for `Q4_K_M/model-00001-of-00002.gguf`."""
    found: list[str] = _QUANT.findall(file.upper())
    return found[-1] if found else None
