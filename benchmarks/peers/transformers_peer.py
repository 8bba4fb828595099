"""Usage: HUB_NAME TEXT COUNT LENGTH IDS.npy LOGITS.npy. Cuts texts from a file, and saves transformers' f32 logits."""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, text_path, count, length, ids_path, logits_path = sys.argv[1:]
text = Path(text_path).read_text(encoding="utf-8")
tokenizer = AutoTokenizer.from_pretrained(name)
starts = range(0, len(text), -(-len(text) // int(count)))
ids = [tokenizer(text[start : start + 20 * int(length)])["input_ids"][: int(length)] for start in starts]
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
with torch.inference_mode():
    logits = [model(torch.tensor([row])).logits[0].numpy() for row in ids]
np.save(ids_path, np.array(ids))
np.save(logits_path, np.stack(logits))
print("{}")
