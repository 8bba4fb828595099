"""A language model's settings, what `LLM` is asked, and the server's language routes."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import woodstar
from benchmarks.limits.cases import Attempt, growth, refusal

HELLO = [{"role": "user", "content": "Hello"}]
_ENDLESS: dict[str, Any] = {"ignore_eos": True, "temperature": 1.5, "seed": 1}

_SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "layers": ({"model_type": "llama", "num_hidden_layers": 1025}, "to 1,024"),
    "experts": ({"model_type": "mixtral", "num_local_experts": 65537}, "to 65,536"),
    "groups of experts": ({"model_type": "deepseek_v3", "n_group": 257}, "to 256"),
    "the head size": ({"model_type": "llama", "head_dim": 4098}, "to 4,096"),
    "delta-net heads": ({"model_type": "qwen3_5", "linear_num_value_heads": 4112}, "to 4,096"),
    "a convolution's taps": ({"model_type": "lfm2", "conv_L_cache": 17}, "to 16"),
    "any other size": ({"model_type": "llama", "intermediate_size": 2**31}, "to 2,147,483,647"),
}


def _nested(depth: int) -> Any:
    return json.loads("[" * depth + "]" * depth)


_CALLS: dict[str, tuple[Callable[[Any], object], str]] = {
    "the context": (lambda llm: llm.generate(count()), "maximum context length"),
    "a prompt's characters": (lambda llm: llm.generate("a" * 10**8), "far more than fit"),
    "stop strings": (lambda llm: llm.generate("a", stop=["a"] * 65), "up to 64"),
    "a stop string": (lambda llm: llm.generate("a", stop="a" * 1001), "1,000 characters"),
    "logprobs": (lambda llm: llm.generate("a", logprobs=21), "to 20"),
    "tools": (lambda llm: llm.chat(HELLO, tools=[{"name": "f"}] * 513), "at most 512"),
    "nesting": (lambda llm: llm.chat([HELLO[0] | {"more": _nested(65)}]), "nested more than 64"),
    "values": (lambda llm: llm.chat([HELLO[0] | {"more": [["a"] * 1000] * 10**6}]), "500,000 values"),
    "a number": (lambda llm: llm.chat([HELLO[0] | {"more": 2**1024}]), "1,025 bits"),
}

_REQUESTS: dict[str, tuple[str, Callable[[], object], str]] = {
    "messages": ("/v1/chat/completions", lambda: {"messages": HELLO * 400_000}, "at most 10000"),
    "answers": ("/v1/completions", lambda: {"prompt": ["a"] * 10**6}, "the limit is 128"),
    "temperature": ("/v1/completions", lambda: {"prompt": "a", "temperature": 11}, "temperature"),
    "a prompt": ("/v1/chat/completions", lambda: {"messages": [HELLO[0] | {"content": "<" * 15_000_000}]}, "context"),
    "/tokenize": ("/tokenize", lambda: {"content": "a" * 1_000_001}, "at most 1000000"),
    "/detokenize": ("/detokenize", lambda: {"tokens": [1] * 1_000_001}, "at most 1000000"),
}


def _folder(folder: Path, **config: Any) -> Path:
    """With a window, a token costs the same at any depth."""
    from tests.tiny_models import tiny_model

    model = tiny_model("mistral", **{"num_hidden_layers": 1, "sliding_window": 64} | config)
    return Path(model.write_folder(folder / "model"))


def _long_model(folder: Path, **config: Any) -> woodstar.LLM:
    llm = woodstar.LLM(_folder(folder, max_position_embeddings=1 << 24, **config), threads=1)
    llm.chat(HELLO, max_tokens=1)
    return llm


def _encoder(folder: Path) -> Path:
    from tests.encoders.cases import CASES

    return Path(CASES["bert"].write(folder))


def _loading(config: dict[str, Any], folder: Path) -> Iterator[Attempt]:
    (_folder(folder) / "config.json").write_text(json.dumps(config))
    yield lambda: woodstar.LLM(folder / "model")


def _calling(call: Callable[[Any], object], folder: Path) -> Iterator[Attempt]:
    yield partial(call, woodstar.LLM(_folder(folder), threads=1))


def _send(server: Any, path: str, body: bytes) -> None:
    if (reply := server.send(path, body)).status == 400:
        raise woodstar.WoodstarError(reply.json["error"]["message"])


def _requesting(path: str, body: Callable[[], object], folder: Path) -> Iterator[Attempt]:
    from tests.serve.running import in_thread

    with in_thread(_folder(folder)) as server:
        yield partial(_send, server, path, json.dumps(body()).encode())


for _name, (_config, _says) in _SETTINGS.items():
    refusal(f"language model: {_name}", says=_says)(partial(_loading, _config))
for _name, (_call, _says) in _CALLS.items():
    refusal(f"language call: {_name}", says=_says)(partial(_calling, _call))
for _name, (_path, _body, _says) in _REQUESTS.items():
    refusal(f"language route: {_name}", says=_says)(partial(_requesting, _path, _body))


@refusal("language model: the context option", says="to 16,777,216")
def long_context(folder: Path) -> Iterator[Attempt]:
    yield lambda: woodstar.LLM(folder, context=2**24 + 1)


@refusal("language call: memory for logits", says="of memory is free")
def many_logits(folder: Path) -> Iterator[Attempt]:
    llm = _long_model(folder, vocab_size=100_000)
    yield lambda: llm.logits([1] * 5_000_000)


@refusal("language call: an encoder's ids", says="more than 1,048,576")
def endless_ids(folder: Path) -> Iterator[Attempt]:
    llm = woodstar.LLM(_encoder(folder), threads=1)
    yield lambda: llm.embed([range(10**9)], truncate=True)


@refusal("language route: texts to embed", says="to 2,048")
def many_texts(folder: Path) -> Iterator[Attempt]:
    from tests.serve.running import as_command

    with as_command(folder / "log", _encoder(folder)) as server:
        yield partial(_send, server, "/v1/embeddings", json.dumps({"input": ["a"] * 10**6}).encode())


@growth("language: a prompt's tokens", usual=20_000, memory=1.2)
def long_prompt(folder: Path, size: int) -> Iterator[Attempt]:
    llm = _long_model(folder)
    yield lambda: llm.generate("a" * size, max_tokens=1)


@growth("language: an answer's tokens", usual=3000, memory=1.2)
def long_answer(folder: Path, size: int) -> Iterator[Attempt]:
    llm = _long_model(folder)
    yield lambda: llm.generate("a", max_tokens=size, stop="never", **_ENDLESS)


@growth("language: prompts in a batch", usual=300, memory=1.2)
def large_batch(folder: Path, size: int) -> Iterator[Attempt]:
    llm = _long_model(folder)
    yield lambda: llm.generate_batch([f"Prompt {number}" for number in range(size)], max_tokens=8, **_ENDLESS)


@growth("language: a chat's messages", usual=1000, memory=1.2)
def long_chat(folder: Path, size: int) -> Iterator[Attempt]:
    llm = _long_model(folder)
    yield lambda: llm.chat(HELLO * size, max_tokens=1)


@growth("language: texts to embed", usual=2000, memory=1.5)
def many_embeddings(folder: Path, size: int) -> Iterator[Attempt]:
    llm = woodstar.LLM(_encoder(folder), threads=1)
    yield lambda: llm.embed(["the cat sat"] * size)
