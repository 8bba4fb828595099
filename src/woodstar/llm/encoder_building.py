"""An encoder's cold start: its plan, and what its files say about turning texts into tokens."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from woodstar.compiler import compile_encoder
from woodstar.convert.encoders import EncoderCheckpoint
from woodstar.convert.sentence_modules import MODEL_SETTINGS, optional_settings
from woodstar.families.fields import Fields
from woodstar.llm.encoder_texts import Rules
from woodstar.llm.manifest import Manifest
from woodstar.llm.options import Sampling
from woodstar.llm.speculation import StepCost
from woodstar.llm.weights import lay_out
from woodstar.runtime.plan_file import encode_plan
from woodstar.vocab import Vocab, contents, surroundings
from woodstar.vocab.importers.pipeline import read_pair_form


def build_encoder_manifest(checkpoint: EncoderCheckpoint, vocab: Vocab, disabled_passes: Sequence[str]) -> Manifest:
    encoder, path = checkpoint.encoder, checkpoint.path
    names = ("bert", "roberta", "distilbert", "camembert", "xlm-roberta")
    files = [file for name in names if (file := path / f"sentence_{name}_config.json").exists()]
    module = optional_settings(files[0]) if files else Fields({}, path)
    model, tokenizer = (optional_settings(path / name) for name in (MODEL_SETTINGS, "tokenizer_config.json"))
    for key in "processing_kwargs", "query_length", "document_length", "query_expansion":
        if module.get(key):
            raise module.unsupported(key, "It tokenizes every text alike, as the tokenizer's own files say.")

    parts = contents.description(vocab)["parts"]
    before, after = surroundings(vocab)
    single: list[int | str] = [*before, "A", *after]
    # Where no file says, a pair is joined as RoBERTa's.
    usual: list[int | str] = [*single, *after, "B", *after]
    pair = read_pair_form(parts) or [(piece, 0) for piece in usual]
    has_roles = encoder.roles > 1 and "token_type_ids" in str(tokenizer.get("model_input_names", "token_type_ids"))
    prompts, default_prompt = _read_prompts(model)
    rules = Rules(
        scores_pairs=encoder.scores_pairs,
        width=min(encoder.outputs, model.integer("truncate_dim", encoder.outputs)),
        is_normalized=bool(encoder.steps) and encoder.steps[-1].kind == "normalize",
        ids=encoder.ids,
        longest=encoder.longest,
        padding=encoder.padding,
        pooling=encoder.pooling,
        pools_prompt=encoder.pools_prompt,
        single=[(piece, 0) for piece in single],
        pair=[(piece, role * has_roles) for piece, role in pair],
        lowercases=module.flag("do_lower_case") and not _lowercases(parts["normalizer"]),
        cuts_left=tokenizer.choice("truncation_side", ("right", "left"), "right") == "left",
        prompts=prompts,
        default_prompt=default_prompt,
    )
    # A tokenizer with no limit states 1e30.
    stated = int(min(tokenizer.number("model_max_length", encoder.longest), encoder.longest))
    plan = compile_encoder(encoder, checkpoint, disabled_passes=disabled_passes)
    return Manifest(
        context=min(module.integer("max_seq_length", max(stated, 1)), encoder.longest),
        outputs=encoder.outputs,
        choices=0,
        end_tokens=[],
        has_tokenizer=True,
        template={"templates": {}},
        sampling=Sampling(),
        step_cost=StepCost(),
        layout=lay_out(plan.weights, ()),
        plan=encode_plan(plan),
        encoder=asdict(rules),
    )


def _lowercases(normalizer: Any) -> bool:
    described = json.dumps(normalizer)
    return '"Lowercase"' in described or '"lowercase": true' in described


def _read_prompts(model: Fields) -> tuple[dict[str, str], str | None]:
    """As in sentence-transformers, `query` and `document` always exist."""
    stated = model.get("prompts", {})
    if not isinstance(stated, dict) or not all(isinstance(prompt, str | None) for prompt in stated.values()):
        raise model.invalid("prompts", "an object of texts")
    prompts = {"query": "", "document": ""} | {name: prompt or "" for name, prompt in stated.items()}
    return prompts, model.choice("default_prompt_name", prompts) if model.get("default_prompt_name") else None
