"""Writes published_golden.npz: for each position of a text, the largest of transformers' logits, in f32.

Run it from the project's root, in an environment with torch and transformers 5:

    python -m tests.llm.make_published_golden
"""

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.llm.published import GOLDEN, MODELS, TEXT

KEPT = 8


def main():
    golden = {}
    for key, name in MODELS.items():
        ids = AutoTokenizer.from_pretrained(name)(TEXT)["input_ids"]
        with torch.inference_mode():
            model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
            best = model(torch.tensor([ids])).logits[0].topk(KEPT)
        golden |= {
            f"{key}_ids": np.array(ids, np.int32),
            f"{key}_best": best.indices.numpy().astype(np.int32),
            f"{key}_logits": best.values.numpy(),
        }
    np.savez_compressed(GOLDEN, **golden)


if __name__ == "__main__":
    main()
