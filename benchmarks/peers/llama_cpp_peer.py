"""Drives llama.cpp's native library through llama-cpp-python's C bindings. Each command prints JSON."""

import argparse
import json
import random
import time

import llama_cpp as lib
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--threads", type=int, required=True)
parser.add_argument("--no-repack", action="store_true")
parser.add_argument("--no-flash", action="store_true")
parser.add_argument("--f32-kv", action="store_true")
parser.add_argument(
    "--time", nargs=4, type=int, action="append", default=[], metavar=("DEPTH", "STEPS", "TOKENS", "SEQUENCES")
)
parser.add_argument("--logits", nargs=2, metavar=("IDS.npy", "OUT.npy"))
options = parser.parse_args()

quiet = lib.llama_log_callback(lambda *_: None)
lib.llama_log_set(quiet, None)
lib.llama_backend_init()
loading = lib.llama_model_default_params()
loading.use_extra_bufts = not options.no_repack
model = lib.llama_model_load_from_file(options.model.encode(), loading)
if not model:
    raise SystemExit(f"llama.cpp cannot load {options.model}")
outputs = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))


class Context:
    def __init__(self, positions, sequences=1):
        settings = lib.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = max(256, positions) * sequences, sequences
        settings.n_threads = settings.n_threads_batch = options.threads
        settings.flash_attn_type = 0 if options.no_flash else 1
        if options.f32_kv:
            settings.type_k = settings.type_v = lib.GGML_TYPE_F32
        self.native = lib.llama_init_from_model(model, settings)
        self.batch = lib.llama_batch_init(settings.n_batch, 0, 1)

    def decode(self, start, texts, all_logits=False):
        """Adds a text to each sequence. Returns the seconds spent in llama.cpp."""
        rows = [(n, i, token) for n, text in enumerate(texts) for i, token in enumerate(text)]
        self.batch.n_tokens = len(rows)
        for row, (sequence, index, token) in enumerate(rows):
            self.batch.token[row], self.batch.pos[row] = token, start + index
            self.batch.n_seq_id[row], self.batch.seq_id[row][0] = 1, sequence
            self.batch.logits[row] = all_logits or index == len(texts[sequence]) - 1
        began = time.perf_counter()
        if lib.llama_decode(self.native, self.batch):
            raise SystemExit("llama_decode failed")
        lib.llama_synchronize(self.native)
        return time.perf_counter() - began

    def clear(self):
        lib.llama_memory_clear(lib.llama_get_memory(self.native), True)


def random_texts(sequences, tokens):
    return [random.choices(range(outputs), k=tokens) for _ in range(sequences)]


def tokens_per_second(depth, steps, tokens, sequences):
    context = Context(depth + steps * tokens, sequences)
    context.decode(0, random_texts(1, 64))  # a warm-up
    context.clear()
    if depth:
        context.decode(0, random_texts(sequences, depth))
    seconds = sum(context.decode(depth + step * tokens, random_texts(sequences, tokens)) for step in range(steps))
    lib.llama_free(context.native)
    return steps * tokens * sequences / seconds


def save_logits(ids_path, out_path):
    ids = np.load(ids_path)
    context, logits = Context(ids.shape[1]), np.empty((*ids.shape, outputs), np.float32)
    for text, into in zip(ids.tolist(), logits, strict=True):
        context.clear()
        context.decode(0, [text], all_logits=True)
        into[...] = np.ctypeslib.as_array(lib.llama_get_logits(context.native), into.shape)
    np.save(out_path, logits)


if options.logits:
    save_logits(*options.logits)
rates = [tokens_per_second(*shape) for shape in options.time]
print(json.dumps({"rates": rates, "features": lib.llama_print_system_info().decode()}))
