"""Writes golden.npz with sentence-transformers, in f32.

Run it from the project's root, in an environment with torch, sentence-transformers 6 and gguf:

    python -m tests.encoders.make_golden
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.encoders.cases import CASES, GOLDEN, PUBLISHED, QUERIES, SENTENCES, TEXTS


def results(model, texts, queries, prompt_name=None):
    if not queries:
        return SentenceTransformer(model).encode(texts, prompt_name=prompt_name)
    scorer = CrossEncoder(model)
    return np.stack([scorer.predict([(query, text) for text in texts]) for query in queries])


def main():
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    golden = {}
    for name, case in CASES.items():
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            golden[name] = results(str(case.write(Path(scratch))), TEXTS, QUERIES * case.reranks, case.prompt_name)
    for name, queries in PUBLISHED.items():
        golden[name.partition("/")[2]] = results(name, SENTENCES, queries)
    np.savez_compressed(GOLDEN, **golden)


if __name__ == "__main__":
    main()
