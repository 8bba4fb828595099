from xml.etree import ElementTree

import numpy as np
import pytest

from tests.tiny_models import tiny_model
from woodstar import LLM


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")
    return [tiny_model().write_gguf(folder / f"$<{name}>$.gguf", name) for name in ("f32", "q8_0", "q4_0")]


def test_the_scores_are_as_defined(woodstar, files, tmp_path):
    ids = np.random.default_rng(0).integers(ord("A"), ord("Z"), (3, 40))
    (tmp_path / "text").write_bytes(bytes(ids.ravel().tolist()))
    options = ("--text", tmp_path / "text", "--against", files[0], "--chunk-tokens", 40, "--json")
    report = woodstar("eval", files[0], files[2], *options).json()

    def log_probabilities(path):
        with LLM(path) as llm:
            logits = np.array([llm.logits(chunk)[20:-1] for chunk in ids], np.float64)
        return logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)

    def estimate(values, function=lambda x: x, slope=lambda x: 1):
        mean, error = values.mean(), values.mean(axis=1).std(ddof=1) / np.sqrt(3)
        return pytest.approx({"value": function(mean), "standard_error": slope(mean) * error})

    p, q = log_probabilities(files[0]), log_probabilities(files[2])
    same, other = report["models"]
    assert other["tokens"] == 3 * 19
    assert other["perplexity"] == estimate(-np.take_along_axis(q, ids[:, 21:, None], 2)[..., 0], np.exp, np.exp)
    assert other["kl_divergence"] == estimate((np.exp(p) * (p - q)).sum(axis=2))
    assert other["top_agreement"] == estimate(p.argmax(axis=2) == q.argmax(axis=2))
    assert (same["kl_divergence"]["value"], same["top_agreement"]["value"]) == (0, 1)
    assert same["perplexity"] == report["base"]["perplexity"]


def test_a_table_and_a_plot(woodstar, files, text, tmp_path):
    result = woodstar("eval", *files[1:], "--text", text, "--against", files[0], "--plot", tmp_path / "p.svg")
    assert [line.count("±") for line in result.out.splitlines()[1:4]] == [1, 3, 3]
    labels = {element.text for element in ElementTree.parse(tmp_path / "p.svg").iter()}
    assert labels >= {files[1].name, files[2].name, "Mean KL divergence"}


def test_one_short_chunk_has_no_standard_error(woodstar, files):
    report = woodstar("eval", files[1], "--text", "-", "--json", stdin=b"ABCDEFGHIJKLMNOPQRST").json()
    (score,) = report["models"]
    assert (report["base"], score["kl_divergence"], score["perplexity"]["standard_error"]) == (None, None, None)
    assert score["tokens"] == 9


def test_mistakes(woodstar, files, text, tmp_path):
    wider = tiny_model(vocab_size=300).write_gguf(tmp_path / "wider.gguf")
    for options, status, message in (
        (("--against", wider), 1, "cannot be compared"),
        (("--context", 2), 1, "2 tokens is too short"),
        (("--plot", "p.svg"), 2, "needs --against"),
        (("--against", files[0], "--plot", "p.doc"), 1, "ends in one of .svg"),
    ):
        result = woodstar("eval", files[1], "--text", text, *options)
        assert (result.status, result.out, message in result.err) == (status, "", True)
