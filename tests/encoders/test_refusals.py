import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.cli.conftest import woodstar  # noqa: F401 (a fixture)
from tests.encoders.cases import CASES, IDS, TEXTS, WIDTH
from tests.tiny_models import tiny_model, write_safetensors
from woodstar import LLM, WoodstarError
from woodstar.store.hub_name import HubName
from woodstar.store.selection import select


@pytest.fixture(scope="module")
def embedder(folder_of):
    return LLM(folder_of("bert"), quant="original")


@pytest.fixture(scope="module")
def reranker(folder_of):
    return LLM(folder_of("bert_reranker"), quant="original")


def test_nothing_is_cut_short_unless_asked(embedder, reranker, folder_of):
    assert embedder.context == 48 and embedder.embed(["a " * 46]).shape == (1, WIDTH)
    with pytest.raises(WoodstarError, match=r"texts\[1\]: It has 49 tokens.* length is 48 tokens.*up to 304"):
        embedder.embed(["a", "a " * 47])
    with pytest.raises(WoodstarError, match=r"documents\[0\]: With the query it has 305 tokens.*cut it short\.$"):
        reranker.rerank("a a", documents=["a " * 300])
    longer = LLM(folder_of("bert"), quant="original", context=8192)
    assert longer.context == 304
    np.testing.assert_array_equal(longer.embed(["a"]), embedder.embed(["a"]))
    with pytest.raises(WoodstarError, match="It has 3 tokens"):
        LLM(folder_of("bert"), quant="original", context=2).embed(["a"], truncate=True)


def test_ids_generators_and_empty_lists(embedder, reranker):
    ids = embedder.vocab.encode(TEXTS[0], add_special=True)
    found = embedder.embed(x for x in (TEXTS[0], ids, np.array(ids)))
    assert (found == found[0]).all()
    assert embedder.embed([]).shape == (0, WIDTH) and reranker.rerank("a", documents=[]).shape == (0,)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "texts is 'one text'; it must be a list of texts"),
        (None, {}, "a list of texts"),
        (["a", None], {}, r"texts\[1\]: It is None; it must be a text or a list of token ids"),
        ([b"a"], {}, "a text or a list of token ids"),
        ([[1.5]], {}, "a text or a list of token ids"),
        ([[2**40]], {}, "a text or a list of token ids"),
        ([[]], {}, "It is empty"),
        ([[2, IDS]], {}, f"Token id {IDS} is out of range"),
        ([[-1]], {}, "Token id -1 is out of range"),
        (["\ud800"], {}, r"texts\[0\]"),
        (["a"], {"truncate": "yes"}, "True or False"),
        (["a"], {"prompt_name": "question"}, "one of query, document"),
    ],
)
def test_bad_texts(embedder, texts, options, message):
    with pytest.raises(WoodstarError, match=message):
        embedder.embed(texts, **options)


def test_each_kind_of_model_refuses_the_others_methods(embedder, reranker, tmp_path, folder_of):
    hello = [{"role": "user", "content": "Hello"}]
    for method, argument in (
        ("generate", "a"),
        ("chat", hello),
        ("stream", "a"),
        ("generate_batch", []),
        ("logits", [1]),
    ):
        with pytest.raises(WoodstarError, match=r"is an encoder, which generates no text.*LLM\.embed"):
            getattr(embedder, method)(argument)
    decoder = LLM(tiny_model().write_folder(tmp_path))
    for call, message in (
        (lambda: embedder.rerank("a", documents=["b"]), "cannot rerank"),
        (lambda: reranker.embed(["a"]), "is a cross-encoder"),
        (lambda: reranker.rerank(["a"], documents=["b"]), "query is"),
        (lambda: reranker.rerank("a", documents=["b", 3]), r"documents\[1\]: It is 3"),
        (lambda: decoder.embed(["a"]), "take an encoder"),
        (lambda: decoder.rerank("a", documents=["b"]), "take an encoder"),
        (lambda: LLM(folder_of("bert"), quant="original", memory="1GB"), "no memory budget"),
    ):
        with pytest.raises(WoodstarError, match=message):
            call()
    with LLM(folder_of("bert"), quant="original") as closed:
        closed.embed(["a"])
    with pytest.raises(WoodstarError, match="closed"):
        closed.embed(["a"])


@pytest.mark.parametrize(
    "command",
    [
        "run -p a",
        "chat",
        "bench",
        "inspect",
        "inspect --routing a",
        "compile -o OUT",
        "predict --input IN",
        "quantize -o OUT",
        "eval --text IN",
    ],
)
def test_the_other_commands_refuse_an_encoder(command, woodstar, folder_of, tmp_path):  # noqa: F811
    (tmp_path / "in.jsonl").write_text('{"prompt": "a"}\n' * 300)
    paths = {"IN": tmp_path / "in.jsonl", "OUT": tmp_path / "out.gguf" if "quantize" in command else tmp_path / "out"}
    name, *rest = (paths.get(word, word) for word in command.split())
    result = woodstar(name, folder_of("bert"), *rest, "--quant", "original")
    assert result.status == 1 and "is an encoder" in result.err and not paths["OUT"].exists()


def module(kind, path="1_Pooling"):
    return [{"type": "sentence_transformers.models.Transformer", "path": ""}, {"type": kind, "path": path}]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"is_decoder": True}, "is_decoder is True"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("config.json", {"num_attention_heads": 3}, "a divisor of the width"),
        ("config.json", {"num_hidden_layers": 1}, r"has the tensor 'encoder\.layer\.1"),
        ("config.json", {"num_hidden_layers": 3}, r"lacks the tensor encoder\.layer\.2"),
        ("config.json", {"intermediate_size": 32}, "has shape"),
        ("modules.json", {}, "not a list"),
        ("modules.json", [3], "no type and path"),
        ("modules.json", module("sentence_transformers.sparse_encoder.models.SpladePooling"), "SpladePooling"),
        ("modules.json", module("own.Pooling"), "own.Pooling"),
        ("modules.json", module("sentence_transformers.models.Pooling", "../1_Pooling"), "named like 1_Pooling"),
        ("modules.json", module("sentence_transformers.models.Pooling", "7_Gone"), "7_Gone"),
        ("1_Pooling/config.json", {"pooling_mode": [["mean"]]}, "pooling_mode"),
        ("2_Dense/config.json", {"activation_function": "os.system"}, "activation_function"),
        ("2_Dense/config.json", {"bias": False}, r"linear\.bias"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("config_sentence_transformers.json", {"model_type": "ColBERT"}, "ColBERT"),
        ("config_sentence_transformers.json", {"model_type": "CrossEncoder"}, "24 labels"),
        ("config_sentence_transformers.json", {"default_prompt_name": "other"}, "default_prompt_name"),
        ("config_sentence_transformers.json", {"prompts": ["query"]}, "prompts"),
    ],
)
def test_bad_folders(file, change, message, tmp_path):
    path = CASES["roberta"].write(tmp_path) / file
    path.write_text(json.dumps(change if file == "modules.json" else json.loads(path.read_text()) | change))
    with pytest.raises(WoodstarError, match=message):
        LLM(tmp_path)


def test_classifiers_and_rerankers_that_lost_their_pooler(tmp_path):
    case = CASES["bert_reranker"]
    weights = case.weights() | {"classifier.weight": np.ones((3, WIDTH), np.float32)}
    write_safetensors(case.write(tmp_path) / "model.safetensors", weights)
    with pytest.raises(WoodstarError, match="a classifier with 3 labels"):
        LLM(tmp_path)
    with pytest.raises(WoodstarError, match="without its pooler"):
        LLM(case.write_gguf(tmp_path / "model.gguf", drop=("cls.weight", "cls.bias")))


def test_weights_that_are_not_finite(tmp_path):
    case = replace(CASES["bert"], modules=None)
    weights = case.weights() | {"embeddings.LayerNorm.bias": np.full(WIDTH, np.nan, np.float32)}
    write_safetensors(case.write(tmp_path) / "model.safetensors", weights)
    with pytest.raises(WoodstarError, match="not finite"):
        LLM(tmp_path).embed(["a"])


def test_a_changed_module_is_noticed_and_a_warm_start_compiles_nothing(tmp_path):
    folder = CASES["bert"].write(tmp_path)
    before = LLM(folder).embed(["the owl"])
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    assert np.abs(LLM(folder).embed(["the owl"]) - before).max() > 0.01
    script = f"import sys, woodstar; woodstar.LLM({str(folder)!r}).embed(['a']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "woodstar.llm.encoder" in modules and not {"xdsl", "woodstar.convert", "woodstar.families"} & set(modules)


def test_a_download_has_the_modules_files(folder_of):
    folder = folder_of("roberta")
    files = {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}
    offered = files | {"onnx/model.onnx", "2_Dense/pytorch_model.bin", "README.md"}
    assert set(select(HubName.parse("owner/name"), offered, folder.joinpath, weights=True).files) == files
