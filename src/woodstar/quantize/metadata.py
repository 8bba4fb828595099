"""The keys of the GGUF file that a model becomes."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.families.registry import FAMILY_KEY, TEXT_ONLY_KEY
from woodstar.families.tensors import EMBEDDING
from woodstar.formats.checkpoint import Checkpoint
from woodstar.formats.quants import FIXED_RECIPES
from woodstar.llm import chat_files, defaults
from woodstar.progress import note
from woodstar.store import Source
from woodstar.vocab import Vocab
from woodstar.vocab.exporters.gguf import tokenizer_metadata

_FILE_TYPE = "general.file_type"
_OF_THE_OLD_FILE = ("split.", "quantize.", "general.alignment", TEXT_ONLY_KEY)
_INT32 = 5  # GGUF's kind


def standalone(source: Source, checkpoint: Checkpoint, vocab: Vocab | None) -> Checkpoint:
    """With all that one file needs. A folder keeps its tokenizer, template and sampling settings in other files."""
    metadata = {key: value for key, value in checkpoint.metadata.items() if not key.startswith(_OF_THE_OLD_FILE)}
    kinds = dict(checkpoint.value_kinds)
    if source.path.is_dir():
        metadata |= {"general.type": "model", "general.name": Path(source.name).name} | _sampling(checkpoint)
        kinds |= {f"general.sampling.{key}": _INT32 for key in ("top_k", "penalty_last_n")}
        metadata |= {"tokenizer.ggml.model": "none"} if vocab is None else _tokenizer(source, checkpoint, vocab)
    if own := [key for key in metadata if key.startswith("woodstar.") and key != FAMILY_KEY]:
        note(f"GGUF has no key for {', '.join(own)}. Other engines will ignore that, and give other answers.")
    metadata |= {"general.quantization_version": 2, _FILE_TYPE: 0}
    return replace(checkpoint, metadata=metadata, value_kinds=kinds)


def labelled(checkpoint: Checkpoint, recipe: str | None) -> Checkpoint:
    """A file that follows no fixed recipe is labelled by the type of most of its bytes."""
    if recipe not in FIXED_RECIPES:
        sizes: Counter[str] = Counter()
        for tensor in checkpoint.tensors.values():
            sizes[tensor.type.name] += tensor.nbytes
        recipe = max(FIXED_RECIPES, key=lambda name: sizes[FIXED_RECIPES[name][0]])
    return replace(checkpoint, metadata={**checkpoint.metadata, _FILE_TYPE: FIXED_RECIPES[recipe][1]})


def _sampling(checkpoint: Checkpoint) -> dict[str, Any]:
    sampling, _ = defaults.read_defaults(checkpoint)
    stated = {name: getattr(sampling, name) for name in ("temperature", "top_k", "top_p", "min_p") if sampling.sample}
    if sampling.repetition_penalty != 1:  # GGUF's window of 0 would turn it off, and -1 is every token
        stated |= {"repetition_penalty": sampling.repetition_penalty, "repetition_window": -1}
    keys = {f"general.sampling.{defaults.GGUF_KEYS[name]}": value for name, value in stated.items()}
    return keys | ({defaults.GGUF_SUPPRESSED: np.array(sampling.suppressed, np.int32)} if sampling.suppressed else {})


def _tokenizer(source: Source, checkpoint: Checkpoint, vocab: Vocab) -> dict[str, Any]:
    outputs = checkpoint.tensors[EMBEDDING].rows
    try:
        metadata = tokenizer_metadata(vocab, outputs, checkpoint.metadata["general.architecture"])
    except WoodstarError as error:
        raise WoodstarError(
            f"The tokenizer of {source.name} cannot go into a GGUF file: {error}. "
            "`woodstar compile --quant RECIPE -o BUNDLE` keeps any tokenizer."
        ) from None
    templates, named = chat_files.read_folder(source.path)
    ids = {kind: vocab.token_to_id(named[name]) for kind, name in chat_files.GGUF_TOKENS.items() if name in named}
    if vocab.special_ids.bos is not None:
        ids["bos"] = vocab.special_ids.bos
    stated = (ids.get("eos"), *defaults.read_defaults(checkpoint)[1])
    ends = dict.fromkeys(id for id in stated if id is not None and 0 <= id < outputs)
    ids |= dict(zip(("eos", "eot", "eom"), ends, strict=False))
    metadata |= {f"tokenizer.ggml.{kind}_token_id": id for kind, id in ids.items() if id is not None and id < outputs}
    return metadata | {chat_files.GGUF_KEYS[name]: template for name, template in templates.items()}
