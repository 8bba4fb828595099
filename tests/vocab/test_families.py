"""What the tokenizers of Gemma, Phi-3 and gpt-oss have of their own."""

import pytest
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers

from tests.vocab.samples import (
    assert_same,
    built,
    byte_tokenizer,
    gguf_keys,
    ours,
    sentencepiece_tokenizer,
    texts,
    write_gguf,
)
from woodstar.vocab import end_tokens


def keys_with_bytes(tokenizer, **changes):
    keys = gguf_keys(tokenizer, None) | changes
    kinds = zip(keys["tokens"], keys["token_type"], strict=True)
    return keys | {"token_type": [6 if token.startswith("<0x") else kind for token, kind in kinds]}


@pytest.mark.parametrize(
    "names", [{"model": "gemma4"}, {"model": "llama", "pre": "gemma4"}], ids=["llama.cpp", "Ollama"]
)
def test_gemmas_tokenizer_spelled_out_and_in_a_gguf_file(names, tmp_path):
    reference = sentencepiece_tokenizer()
    reference.normalizer = normalizers.Replace(" ", "▁")
    reference.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    reference.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    markers = ["<turn|>", "<|tool_response>", "<|tool_call>"]
    reference.add_special_tokens(markers)
    samples = texts(200, extra=markers)
    assert_same(ours(reference, tmp_path), reference, samples)
    keys = keys_with_bytes(reference, **names, bos_token_id=1)
    keys["token_type"][-2:] = 4, 4  # as the converter has them
    vocab = built(write_gguf(tmp_path / "m.gguf", keys))
    for text in samples:
        assert vocab.encode(text, add_special=True, parse_special=True) == [1, *reference.encode(text).ids]
    assert not set(vocab.encode("".join(markers))) & set(map(reference.token_to_id, markers))
    assert set(map(vocab.id_to_token, end_tokens(vocab))) == {"</s>", *markers[:2]}


@pytest.mark.parametrize("architecture", ["phi3", "llama"])
def test_phi3s_markers_take_the_space_after_them(architecture, tmp_path):
    reference = sentencepiece_tokenizer()
    reference.add_special_tokens([AddedToken("<|user|>", rstrip=architecture == "phi3", normalized=False)])
    keys = keys_with_bytes(reference, model="llama", merges=None)
    vocab = built(write_gguf(tmp_path / "m.gguf", keys, architecture=architecture))
    assert vocab.encode("<|user|>\n!", parse_special=True) == reference.encode("<|user|>\n!").ids


@pytest.mark.parametrize(
    ("markers", "ends"),
    [
        (["<|end|>", "<|start|>"], ["<|end|>"]),
        (["<|end|>", "<|return|>", "<|call|>"], ["<|return|>", "<|call|>"]),
        (["<start_of_turn>", "<end_of_turn>"], ["<end_of_turn>"]),
    ],
)
def test_the_tokens_that_end_a_turn(markers, ends, tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(markers)
    vocab = ours(tokenizer, tmp_path)
    assert list(map(vocab.id_to_token, end_tokens(vocab))) == ends
