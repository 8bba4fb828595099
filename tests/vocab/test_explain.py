import pytest
from tokenizers import normalizers

from tests.vocab.samples import KINDS, byte_tokenizer, ours, texts
from woodstar.vocab.explain import Merge, Stage, Token, explain


def test_each_stage_and_each_merge(tmp_path):
    pieces = {token: id for id, token in enumerate(["a", "b", "Ġ", "ab", "Ġab", "ba"])}
    reference = byte_tokenizer(vocab=pieces, merges=["a b", "b a", "Ġ ab"])
    reference.normalizer = normalizers.Lowercase()
    reference.add_special_tokens(["<s>"])
    found, start = explain(ours(reference, tmp_path), "<s>B ABa", parse_special=True), Token(6, "<s>")
    assert found.stages == [
        Stage("Added tokens", [start, "B ABa"]),
        Stage("Lowercase", [start, "b aba"]),
        Stage("ByteLevel", [start, "b", " aba"]),
    ]
    assert [word.merges for word in found.words] == [[], [Merge("a", "b", "ab", 0), Merge("Ġ", "ab", "Ġab", 2)]]
    assert [token.token for token in found.tokens] == ["<s>", "b", "Ġab", "a"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_words_add_up_to_the_text(kind, tmp_path):
    reference = KINDS[kind]()
    vocab = ours(reference, tmp_path)
    for text in texts(20):
        found = explain(vocab, text)
        ids = {word.text: [token.id for token in word.tokens] for word in found.words}
        expected = reference.encode(text, add_special_tokens=False).ids
        assert [id for word in found.stages[-1].pieces for id in ids[word]] == expected
