"""What a model's own files say about generating: its end tokens and how to sample."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.checkpoint import Checkpoint
from woodstar.formats.json_file import read_json_object
from woodstar.llm.options import Sampling, flag, refusal, whole_number

_TRANSFORMERS_TOP_K = 50  # what it samples with unless told otherwise
_CONFIG_KEYS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
GGUF_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
    "repetition_window": "penalty_last_n",
}
GGUF_SUPPRESSED = "tokenizer.ggml.suppress_tokens"
# What else changes the tokens that transformers chooses, each with the value that does not.
_UNREAD = {
    **{key: list[int]() for key in ("begin_suppress_tokens", "bad_words_ids", "sequence_bias")},
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "top_h")),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("typical_p", "num_beams", "guidance_scale", "encoder_repetition_penalty"), 1),
}


def read_defaults(checkpoint: Checkpoint) -> tuple[Sampling, list[int]]:
    """Sampling is greedy unless the model says otherwise. The tokenizer may know more end tokens."""
    path = checkpoint.path
    if not path.is_dir():
        named = [checkpoint.metadata.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom")]
        stated = {name: checkpoint.metadata.get(f"general.sampling.{key}") for name, key in GGUF_KEYS.items()}
        if _is(stated["repetition_window"], 0):  # llama.cpp's way to turn the penalty off
            stated["repetition_penalty"] = None
        stated["suppressed"] = _suppressed(path, GGUF_SUPPRESSED, checkpoint.metadata)
        return _sampling(path, stated), _end_tokens(path, named)

    files = _config_files(path)
    configs = {file: read_json_object(file) for file in files}
    config = configs[files[-1]]
    sample = flag(f"{files[-1]}: do_sample", config.get("do_sample") or False)
    stated = {"top_k": _TRANSFORMERS_TOP_K if sample else None}
    stated |= {key: config[key] for key in _CONFIG_KEYS if key in config}
    stated["suppressed"] = _suppressed(files[-1], "suppress_tokens", config)
    # A multimodal model's config.json has its language model's inside it.
    places = [(file, part) for file, whole in configs.items() for part in (whole, whole.get("text_config"))]
    ends = [id for file, part in places if isinstance(part, dict) for id in _end_tokens(file, part.get("eos_token_id"))]
    return replace(_sampling(files[-1], stated), sample=sample), ends


def unread_settings(model: Path) -> list[str]:
    config = read_json_object(_config_files(model)[-1]) if model.is_dir() else {}
    return [key for key, neutral in _UNREAD.items() if config.get(key) not in (None, neutral)]


def _config_files(folder: Path) -> list[Path]:
    """The last one counts: transformers looks in config.json only when there is no generation config."""
    return [file for file in (folder / "config.json", folder / "generation_config.json") if file.exists()]


def _suppressed(file: Path, key: str, fields: Mapping[str, Any]) -> list[int]:
    """As in transformers and llama.cpp, an id that the model lacks is passed over."""
    ids = fields[key].tolist() if isinstance(fields.get(key), np.ndarray) else fields.get(key)
    if not (ids is None or (isinstance(ids, list) and all(type(id) is int for id in ids))):
        raise refusal(f"{file}: {key}", ids, "a list of token ids")
    return sorted({id for id in ids or () if 0 <= id < 2**31})


def _sampling(file: Path, stated: dict[str, Any]) -> Sampling:
    # Other engines write -1 for no limit.
    given = {
        name: 0 if name in ("top_k", "repetition_window") and _is(value, -1) else value
        for name, value in stated.items()
        if value is not None
    }
    try:
        return Sampling().updated(given)
    except WoodstarError as error:
        raise WoodstarError(f"{file}: the default {error}") from None


def _is(value: object, number: int) -> bool:
    return isinstance(value, int) and value == number


def _end_tokens(file: Path, stated: object) -> list[int]:
    """Converters write -1, sometimes as an unsigned number, for a token that the model lacks."""
    ids = stated if isinstance(stated, list) else [stated]
    return [whole_number(f"{file}: an end token's id", id, -1, 2**32 - 1) for id in ids if id is not None]
