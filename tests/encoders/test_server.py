import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import openai
import pytest

from tests.encoders.cases import TEXTS, WIDTH
from tests.llm.test_scheduler import wait_until
from tests.serve.running import CHAT, HELLO, Address, as_command, worker_thread
from tests.tiny_models import tiny_model
from woodstar import LLM
from woodstar.serve.loading import load_catalog

SHORT = TEXTS[:5]
EMBED, RERANK = "/v1/embeddings", "/v1/rerank"


@pytest.fixture(scope="module")
def server(folder_of, tmp_path_factory):
    folders = {"words": folder_of("bert"), "judge": folder_of("bert_reranker")}
    folders["talker"] = tiny_model().write_folder(tmp_path_factory.mktemp("talker"))
    catalog = load_catalog(
        {name: str(folder) for name, folder in folders.items()},
        lambda folder: LLM(folder, quant="original", threads=1, batch_tokens=12),
        workers=1,
        kv_bytes=10**8,
        template_variables={},
        model_config=None,
    )
    address = Address(None)
    address.words, address.judge = catalog.encoders.values()
    with worker_thread(address, catalog, max_requests=4):
        yield address


@contextmanager
def held_steps(server):
    """No step of `words` starts until the block ends. It yields the number of texts in each."""
    encoder, steps, released = server.words.encoder, [], threading.Event()
    step = encoder.step
    encoder.step = lambda texts: (steps.append(len(texts)), released.wait(60), step(texts))[-1]
    try:
        yield steps
    finally:
        released.set()


@pytest.fixture(autouse=True)
def free_steps(server):
    yield
    vars(server.words.encoder).pop("step", None)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_the_openai_client(server, golden, options):
    """Unless told, it asks for base64 and decodes that."""
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    before = server.metric("prompt_tokens_total", model="words")
    reply = client.embeddings.create(model="text-embedding-3-small", input=SHORT, user="someone", **options)
    assert [item.index for item in reply.data] == list(range(len(SHORT))) and reply.model == "words"
    np.testing.assert_array_equal([item.embedding for item in reply.data], server.words.llm.embed(SHORT))
    np.testing.assert_allclose([item.embedding for item in reply.data], golden["bert"][:5], atol=2e-5)
    count = sum(len(server.words.llm.vocab.encode(text, add_special=True, parse_special=True)) for text in SHORT)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == count
    assert server.metric("prompt_tokens_total", model="words") == before + count
    assert [model.id for model in client.models.list()] == ["talker", "words", "judge"]
    assert client.models.retrieve("words").max_model_len == 48


def test_forms_of_input_and_fewer_dimensions(server):
    ids = server.send("/tokenize", {"model": "words", "content": "the owl", "add_special": True}).json["tokens"]
    (whole,) = server.words.llm.embed(["the owl"])
    for given in "the owl", ["the owl"], ids, [ids]:
        assert server.send(EMBED, {"input": given, "normalize": True}).json["data"][0]["embedding"] == whole.tolist()
    (item,) = server.send(EMBED, {"input": "the owl", "dimensions": 8, "encoding_format": "base64"}).json["data"]
    cut = np.frombuffer(base64.b64decode(item["embedding"]), "<f4")
    np.testing.assert_allclose(cut, whole[:8] / np.linalg.norm(whole[:8]), rtol=1e-6)


def test_rerank(server, golden):
    expected, documents = golden["bert_reranker"][0], [{"text": TEXTS[0]}, *TEXTS[1:]]
    body = {"query": "Which owl", "documents": documents, "truncate": True}
    reply = server.send(RERANK, body).json
    assert [entry["index"] for entry in reply["results"]] == np.argsort(-expected).tolist()
    np.testing.assert_allclose([x["relevance_score"] for x in reply["results"]], np.sort(expected)[::-1], atol=2e-5)
    assert reply["model"] == "judge" and reply["usage"]["total_tokens"] > 300
    best = server.send(RERANK, body | {"top_n": 2, "return_documents": True}).json["results"]
    assert best == [entry | {"document": {"text": TEXTS[entry["index"]]}} for entry in reply["results"][:2]]
    assert server.send(RERANK, {"query": "a", "documents": []}).json["results"] == []


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (EMBED, {}, "input"),
        (EMBED, {"input": []}, "from 1 to 2,048"),
        (EMBED, {"input": ["a"] * 2049}, "from 1 to 2,048"),
        (EMBED, {"input": ["a", {}]}, "input[1]"),
        (EMBED, {"input": [2, 99999]}, "out of range"),
        (EMBED, {"input": ["a", "a " * 50]}, "context_length_exceeded"),
        (EMBED, {"input": "a", "dimensions": WIDTH + 1}, f"has {WIDTH}"),
        (EMBED, {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        (EMBED, {"input": "a", "truncate_prompt_tokens": 5}, "unsupported_parameter"),
        (EMBED, {"input": "a", "normalize": False}, "normalize can only be true"),
        (EMBED, {"input": "a", "embd_normalize": 0}, "embd_normalize can only be 2"),
        (EMBED, {"input": "a", "add_special_tokens": False}, "add_special_tokens can only be true"),
        (EMBED, {"input": "a", "model": "talker"}, "talker is no embedding model, which this route takes. Use words"),
        (EMBED, {"input": "a", "model": "judge"}, "judge is no embedding model"),
        (RERANK, {"query": "a", "documents": ["b"], "model": "words"}, "words is no reranking model"),
        (RERANK, {"query": "a", "documents": [{"image": "b"}]}, "documents[0]"),
        (RERANK, {"query": "a", "documents": ["b " * 300]}, "context_length_exceeded"),
        (RERANK, {"query": "a", "documents": ["b"], "top_n": -1}, "top_n"),
        (CHAT, {"messages": HELLO, "model": "words"}, "words is no language model"),
    ],
)
def test_refusals(server, path, body, words):
    reply = server.send(path, body)
    assert reply.status == 400 and words in reply.text


def test_requests_share_steps_in_turns_up_to_the_limit(server):
    bodies = [{"input": ["a"] * 20}, *({"input": letter} for letter in "bcd")]
    with ThreadPoolExecutor(4) as threads:
        with held_steps(server) as steps:
            replies = [threads.submit(server.send, EMBED, bodies[0])]
            wait_until(lambda: steps)
            replies += [threads.submit(server.send, EMBED, body) for body in bodies[1:]]
            wait_until(lambda: len(server.words._jobs) == 4)
            assert server.send(EMBED, {"input": "e"}).status == 429
        vectors = [reply.result().json["data"][-1]["embedding"] for reply in replies]
    assert steps == [4, 4, 4, 4, 4, 3]
    np.testing.assert_array_equal(vectors, server.words.llm.embed(list("abcd")))


def test_work_stops_when_the_client_leaves(server):
    with held_steps(server) as steps:
        with server.open(EMBED, {"input": ["a"] * 100}):
            wait_until(lambda: steps)
        wait_until(lambda: server.metric("requests_total", status="499"))
    assert server.send(EMBED, {"input": "a"}).status == 200 and steps == [4, 1]


def test_a_failed_step_fails_only_its_requests(server):
    def fail(texts):
        raise MemoryError

    server.words.encoder.step = fail
    assert server.send(EMBED, {"input": ["a"] * 9}).status == 500
    del server.words.encoder.step
    assert server.send(EMBED, {"input": "a"}).status == 200


@pytest.mark.slow
def test_the_command_with_workers_and_no_language_model(folder_of, golden, tmp_path):
    with as_command(tmp_path / "log", folder_of("bert"), "--workers", "2", "--quant", "original") as server:
        found = [item["embedding"] for item in server.send(EMBED, {"input": SHORT}).json["data"]]
        np.testing.assert_allclose(found, golden["bert"][:5], atol=2e-5)
        assert server.send(CHAT, {"messages": HELLO}).status == 404
