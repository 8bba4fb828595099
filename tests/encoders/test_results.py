"""Against sentence-transformers, whose results make_golden.py saved."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.encoders.cases import CASES, PUBLISHED, QUERIES, SENTENCES, TEXTS
from woodstar import LLM
from woodstar.compiler import PASS_NAMES
from woodstar.llm import internals
from woodstar.runtime import _native


def results(llm, case):
    if case.reranks:
        return np.stack([llm.rerank(query, documents=TEXTS, truncate=True) for query in QUERIES])
    return llm.embed(TEXTS, prompt_name=case.prompt_name, truncate=True)


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


@pytest.mark.parametrize("name", CASES)
def test_a_folder_gives_what_sentence_transformers_does(name, folder_of, golden):
    found = results(LLM(folder_of(name), quant="original"), CASES[name])
    assert found.dtype == np.float32 and found.flags.c_contiguous
    np.testing.assert_allclose(found, golden[name], rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "pooling", "drop"),
    [("bert", gguf.PoolingType.MEAN, "cls"), ("bert_reranker", None, ()), ("distilbert_reranker", None, ())],
)
def test_a_gguf_file_does_too(name, pooling, drop, golden, tmp_path):
    path = CASES[name].write_gguf(tmp_path / "model.gguf", pooling, drop=drop)
    found = results(LLM(path, context=48 if name == "bert" else None), CASES[name])
    np.testing.assert_allclose(found, golden[name], rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("level", _native.kernel_levels())
def test_the_default_precision_is_close_on_every_level(level, folder_of, golden):
    found = results(internals.load(folder_of("mpnet"), level=level), CASES["mpnet"])
    assert 0.999 < cosines(found, golden["mpnet"]).min() < 1 - 1e-6


@pytest.mark.parametrize("name", ["mpnet", "bert_reranker"])
def test_a_result_never_depends_on_its_company(name, folder_of):
    together = results(LLM(folder_of(name), threads=2, batch_tokens=4096), CASES[name])
    alone = LLM(folder_of(name), threads=1, batch_tokens=1)
    with ThreadPoolExecutor(3) as threads:
        others = list(threads.map(results, [alone] * 3, [CASES[name]] * 3))
    others.append(results(internals.load(folder_of(name), disabled_passes=PASS_NAMES), CASES[name]))
    for other in others:
        np.testing.assert_array_equal(other, together)


@pytest.mark.real_models
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models(name, golden):
    def run(llm):
        return np.stack([llm.rerank(x, documents=SENTENCES) for x in queries]) if queries else llm.embed(SENTENCES)

    queries, expected = PUBLISHED[name], golden[name.partition("/")[2]]
    original, default = run(LLM(name, quant="original")), run(LLM(name))
    print(f"off by {np.abs(original - expected).max():.1e}; cosine {cosines(default, original).min():.6f}")
    np.testing.assert_allclose(original, expected, rtol=0, atol=1e-4)
    assert cosines(default, original).min() > 0.999
    assert not queries or default.argmax() == expected.argmax()


def test_wider_vectors_change_no_bit(folder_of, monkeypatch):
    if _native.kernel_levels()[-1] != "avx2" or "avx512bw" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this needs AVX-512 without VNNI")
    found = results(LLM(folder_of("mpnet")), CASES["mpnet"])
    monkeypatch.setenv("WOODSTAR_ISA", "avx2")
    np.testing.assert_array_equal(results(LLM(folder_of("mpnet")), CASES["mpnet"]), found)


def test_the_tokenizers_config_wins_over_its_file(golden, tmp_path):
    case = replace(CASES["bert"], lowercase=False)
    case.files = case.files | {"tokenizer_config.json": {"do_lower_case": True}}
    np.testing.assert_allclose(results(LLM(case.write(tmp_path), quant="original"), case), golden["bert"], atol=2e-5)
