"""Embedding and reranking against ONNX Runtime in f32: from texts to results, tokenizing and pooling included.

For each workload ONNX Runtime gets the quickest of its graphs and batch sizes, with texts sorted by length so that it
pads little. The two engines then take turns.
"""

import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from benchmarks.common import describe_machine, make_parser, peer_command, print_table, run_for_json, with_spread
from woodstar import LLM

MODELS = {"embed": "sentence-transformers/all-MiniLM-L6-v2", "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2"}
QUERY = "Which roles did he play in the theatre?"
BATCH_SIZES = (1, 4, 8, 32)
TURN_SECONDS = 0.3
REST_SECONDS = 0.15  # for the other engine's threads to stop spinning

Run = Callable[[Sequence[str]], NDArray[Any]]


def workloads(text: str) -> dict[str, list[str]]:
    paragraphs = [words for line in text.splitlines() if len(words := line.split()) > 60]
    sentences = [sentence for words in paragraphs[:50] for sentence in " ".join(words).split(" . ")]
    return {
        "One short text": [" ".join(paragraphs[0][:10])],
        "32 sentences": sentences[:32],
        "8 paragraphs": [" ".join(words[:170]) for words in paragraphs[:8]],
    }


def run_onnx(session: Any, tokenizer: Tokenizer, task: str, batch_size: int, texts: Sequence[str]) -> NDArray[Any]:
    order, results = np.argsort([-len(text) for text in texts]), []
    for start in range(0, len(texts), batch_size):
        batch = [texts[index] for index in order[start : start + batch_size]]
        encoded = tokenizer.encode_batch_fast([(QUERY, text) for text in batch] if task == "rerank" else batch)
        ids, mask, roles = np.array([(x.ids, x.attention_mask, x.type_ids) for x in encoded]).swapaxes(0, 1)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": roles}
        types = {port.name: np.int32 if "32" in port.type else np.int64 for port in session.get_inputs()}
        output = session.run(None, {name: np.ascontiguousarray(given[name], type) for name, type in types.items()})[0]
        if task == "embed":
            output = np.einsum("btw,bt->bw", output, mask.astype(np.float32))
            output /= np.linalg.norm(output, axis=1, keepdims=True)
        results.append(output)
    return np.concatenate(results)[np.argsort(order)]


def onnx_settings(options: Any, task: str) -> dict[tuple[str, int], Run]:
    folder = Path(options.peers, "models", MODELS[task].partition("/")[2])
    if not (folder / "fused.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        print("Fused ops:", json.dumps(run_for_json(peer_command(options, "onnx_exporter.py", MODELS[task], folder))))
    graphs = {name: str(folder / f"{name}.onnx") for name in ("plain", "fused")}
    if task == "embed":
        graphs["Xenova's"] = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODELS[task], "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    sessions = {name: onnxruntime.InferenceSession(path, settings) for name, path in graphs.items()}
    return {
        (name, size): partial(run_onnx, session, tokenizer, task, size)
        for name, session in sessions.items()
        for size in BATCH_SIZES
    }


def seconds(run: Run, texts: Sequence[str]) -> float:
    """The median of a turn, after a run that is not timed."""
    time.sleep(REST_SECONDS)
    run(texts)
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        run(texts)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(options: Any, task: str) -> Iterator[Sequence[object]]:
    def run(llm: LLM, texts: Sequence[str]) -> NDArray[Any]:
        return llm.embed(texts) if task == "embed" else llm.rerank(QUERY, documents=texts)[:, None]

    settings, ours = onnx_settings(options, task), partial(run, LLM(MODELS[task], threads=options.threads))
    original = LLM(MODELS[task], threads=options.threads, quant="original")
    for name, texts in workloads(options.text.read_text()).items():
        fitting = [key for key in settings if key[1] <= len(texts)]
        best = min(fitting, key=lambda key: seconds(settings[key], texts))
        np.testing.assert_allclose(run(original, texts), settings[best](texts), atol=1e-4)
        rounds = [(seconds(ours, texts), seconds(settings[best], texts)) for _ in range(options.rounds)]
        medians = (f"{1000 * statistics.median(times):.1f}" for times in zip(*rounds, strict=True))
        tokens = sum(len(original.vocab.encode(text)) for text in texts)
        ratios = with_spread([theirs / own for own, theirs in rounds])
        yield task, f"{name} ({tokens:,} tokens)", *medians, ratios, f"{best[0]}, batches of {best[1]}"


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--text", type=Path, required=True, help="English prose, a paragraph to a line")
    parser.add_argument("--tasks", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{describe_machine(options.threads)}; ONNX Runtime {onnxruntime.__version__}")
    print_table(
        ("Task", "Texts", "Woodstar, ms", "ONNX Runtime, ms", "Speed ratio", "Its best setting"),
        (row for task in options.tasks for row in compare(options, task)),
    )


if __name__ == "__main__":
    main()
