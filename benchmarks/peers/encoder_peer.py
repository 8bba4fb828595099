"""Times one library in a fresh process, on one core:  encoder_peer.py LIBRARY VOCABULARY [TEXT]

It loads and encodes a word, and then makes one pass over the text, in documents of 16 KB, to its own result type.
"""

import json
import os
import sys
import time
import zlib
from functools import partial
from importlib import import_module
from pathlib import Path

os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
os.environ["RAYON_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def load_tokenizers(module, path):
    tokenizer = module.Tokenizer.from_file(path)
    return partial((tokenizer if module.__version__ < "1" else tokenizer.compile()).encode, add_special_tokens=False)


LOADERS = {
    "woodstar": lambda module, path: module.Vocab.load(path).encode_array,
    "gigatoken": lambda module, path: module.Tokenizer.from_json(Path(path).read_bytes()).encode,
    "fastokens": lambda module, path: module.Tokenizer.from_file(path).encode,
    "tokie": lambda module, path: partial(module.Tokenizer.from_json(path).encode, add_special_tokens=False),
    "tokenizers": load_tokenizers,
}


def documents(path):
    found, lines, size = [], [], 0
    for line in Path(path).read_bytes().splitlines(keepends=True):
        lines.append(line)
        size += len(line)
        if size >= 16_000:
            found.append(b"".join(lines).decode())
            lines, size = [], 0
    return found


def main():
    library, vocabulary, *text = sys.argv[1:]
    import numpy as np

    module = import_module("woodstar.vocab" if library == "woodstar" else library)
    start = time.perf_counter()
    encode = LOADERS[library](module, vocabulary)
    loaded = time.perf_counter()
    encode(" morning")
    result = {"load": loaded - start, "first_word": time.perf_counter() - start}
    if text:
        texts = documents(text[0])
        start = time.perf_counter()
        encoded = [encode(document) for document in texts]
        seconds = time.perf_counter() - start
        ids = np.concatenate([getattr(one, "ids", one) for one in encoded]).astype(np.int32)
        result |= {"rate": len("".join(texts).encode()) / seconds / 1e6, "ids": zlib.crc32(ids.tobytes())}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
