"""Writes golden.npz and default_configs.json with transformers, in f32.

Run it from the project's root, in an environment with torch, transformers 5 and gguf:

    python -m tests.families.make_golden [CASE...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.families.cases import (
    CASES,
    DEFAULT_CONFIGS,
    GOLDEN,
    LONG_TOKENS,
    TOKENS,
    case_model,
    kept,
    kept_of_long,
    long_model,
)
from tests.tiny_models import FAMILIES
from tests.tiny_variants import model_type

# Where two experts' scores are closer than this, rounding may pick either, and the case would test nothing steady.
LEAST_ROUTER_MARGIN = 2e-5


def watch_margins():
    """Every router of transformers chooses by `topk`."""
    original = torch.topk

    def checked(scores, k, **options):
        if k < scores.shape[-1] and (scores.ndim == 2 or k != 2):  # a group's best two are only added up
            best = original(scores, k + 1).values
            margin = ((best[..., -2] - best[..., -1]) / best[..., -2].abs().clamp(max=1)).min()
            assert margin > LEAST_ROUTER_MARGIN, f"two experts are only {margin} apart: give this case another seed"
        return original(scores, k, **options)

    torch.topk = checked
    torch.Tensor.topk = checked


def logits(folder, tokens=TOKENS, attention="eager"):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation=attention,
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    with torch.no_grad():
        return model(torch.from_numpy(tokens)[None], use_cache=False).logits[0].numpy()


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    watch_margins()
    names = sys.argv[1:] or [*CASES, "long"]
    golden = dict(np.load(GOLDEN)) if sys.argv[1:] else {}
    for name in filter(CASES.__contains__, names):
        print(name)
        model = case_model(name)
        with tempfile.TemporaryDirectory() as scratch:
            result = logits(model.write_folder(Path(scratch, "published")))
            if any(".experts.0." in key or "input_linear" in key for key in model.weights):
                assert np.array_equal(result, logits(model.write_folder(Path(scratch, "fused"), fused_experts=True)))
        golden[name] = kept(result)
    if "long" in names:
        with tempfile.TemporaryDirectory() as scratch:
            golden["long"] = kept_of_long(logits(long_model().write_folder(Path(scratch)), LONG_TOKENS, "sdpa"))
    np.savez_compressed(GOLDEN, **golden)

    configs = [transformers.AutoConfig.for_model(model_type(family)).to_diff_dict() for family in FAMILIES]
    DEFAULT_CONFIGS.write_text("[\n" + ",\n".join(json.dumps(config, sort_keys=True) for config in configs) + "\n]\n")


if __name__ == "__main__":
    main()
