import codecs
import random

import pytest
from tokenizers import AddedToken

from tests.vocab.samples import byte_tokenizer, ours, sentencepiece_tokenizer
from woodstar import WoodstarError
from woodstar.vocab import TextStream


@pytest.fixture(scope="module")
def vocab(tmp_path_factory):
    reference = sentencepiece_tokenizer()
    added = "fine E", "ND", ". more", "plan ", "aab", "ba", "bab猫"
    reference.add_tokens([AddedToken(token, normalized=False) for token in added])  # or each would get a space
    return ours(reference, tmp_path_factory.mktemp("vocab"))


def tokens(vocab, *spellings):
    return [vocab.token_to_id(spelling) for spelling in spellings]


def byte_tokens(vocab, data):
    return tokens(vocab, *(f"<0x{byte:02X}>" for byte in data))


def deltas(stream, ids):
    return [*map(stream.push, ids), stream.finish()]


def test_characters_come_whole(vocab):
    ids = byte_tokens(vocab, "ok 🦉 猫".encode())
    assert deltas(TextStream(vocab), ids) == ["o", "k", " ", "", "", "", "🦉", " ", "", "", "猫", ""]
    assert "".join(deltas(TextStream(vocab), ids[:5])) == vocab.decode(ids[:5]) == "ok \ufffd"


def test_a_stop_string_across_tokens(vocab):
    stream = TextStream(vocab, ["END."])
    assert deltas(stream, tokens(vocab, "fine E", "ND", ". more", "ND")) == ["fine ", "", "", "", ""]
    assert stream.stopped


def test_held_text_comes_at_the_end(vocab):
    stream = TextStream(vocab, "END.")
    assert deltas(stream, [vocab.token_to_id("plan "), *byte_tokens(vocab, b"E"), 2]) == ["plan ", "", "", "E"]
    assert not stream.stopped and stream.finish() == ""


def test_random_stop_strings(vocab):
    rng = random.Random(0)
    for _ in range(1500):
        stops = ["".join(rng.choices("aab猫", k=rng.randint(1, 6))) for _ in range(rng.randint(1, 3))]
        stream, text, shown = TextStream(vocab, stops), "", ""
        for token in rng.choices(["a", "aab", "ba", "bab猫"], k=8):
            text += token
            shown += stream.push(vocab.token_to_id(token))
            matches = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
            assert stream.stopped == bool(matches)
            held = next(at for at in range(len(text) + 1) if any(stop.startswith(text[at:]) for stop in stops))
            assert shown == text[: min(matches)[1] if matches else held]
        assert shown + stream.finish() == (shown if matches else text)


def test_ill_formed_bytes_are_replaced_as_python_does(vocab):
    rng = random.Random(0)
    edges = bytes.fromhex("00 41 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ed ef f0 f1 f4 f5 ff")
    for _ in range(3000):
        data = bytes(rng.choices(edges, k=rng.randrange(7)))
        assert "".join(deltas(TextStream(vocab), byte_tokens(vocab, data))) == codecs.decode(data, errors="replace")


def test_a_continuation_keeps_its_first_space(vocab):
    ids = [1, *vocab.encode("the rain")]
    assert "".join(deltas(TextStream(vocab), ids)) == " the rain"
    assert "".join(deltas(TextStream(vocab, continuation=False), ids)) == "the rain"


def test_a_byte_level_answer_keeps_its_first_space(tmp_path):
    vocab = ours(byte_tokenizer(), tmp_path)
    assert "".join(deltas(TextStream(vocab, continuation=False), vocab.encode(" the"))) == " the"


def test_ids_beyond_the_vocabulary_have_no_text(vocab):
    assert deltas(TextStream(vocab), [len(vocab), -1, 2**31 - 1, vocab.token_to_id("ND")]) == ["", "", "", "ND", ""]


def test_special_tokens(vocab):
    ids = tokens(vocab, "fine E", "<s>", "ND")
    assert "".join(deltas(TextStream(vocab), ids)) == "fine END"
    assert "".join(deltas(TextStream(vocab, skip_special=False), ids)) == "fine E<s>ND"
    stream = TextStream(vocab, ["<s>", "END"])
    assert "".join(deltas(stream, ids)) == "fine E" and stream.stopped


def test_a_long_stop_string(vocab):
    stream = TextStream(vocab, ["ba" * 20_000 + "!"])
    assert "".join(deltas(stream, tokens(vocab, "ba") * 20_005)) == "ba" * 20_005


@pytest.mark.parametrize(("stop", "message"), [([""], "empty"), ([3], "must be a str"), (["\ud800"], "surrogate")])
def test_bad_stop_strings(vocab, stop, message):
    with pytest.raises(WoodstarError, match=message):
        TextStream(vocab, stop)
