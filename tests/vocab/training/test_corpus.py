"""Reading the text to train on."""

import codecs
import gzip
import itertools
import json
import random

import pytest

from tests.vocab.samples import texts
from tests.vocab.training.corpora import HAN, mixed, pieces, prose, tokens
from woodstar import Vocab, WoodstarError
from woodstar.runtime._native.training import is_utf8
from woodstar.vocab.training import Corpus, Settings, corpus, parts, train


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK_BYTES", 100)
    monkeypatch.setattr(parts, "BLOCK_BYTES", 100)


def written(path, data):
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def read(path, **options):
    return b"".join(Corpus([path], **options))


def decodes(data):
    return data.decode(errors="ignore").encode() == data


def test_the_utf8_check_agrees_with_python():
    edges = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ec ed ee ef f0 f1 f3 f4 f5 ff")
    rng = random.Random(0)
    for sequence in map(bytes, itertools.product(edges, edges, b"a\x80\xbf\xc2", b"a\x80\xbf\xc2")):
        for size in range(1, 5):
            data = b"." * rng.randrange(50) + sequence[:size] + b"." * rng.choice([0, 0, rng.randrange(40)])
            assert is_utf8(data) == decodes(data), data
    text = "".join(texts(8)).encode()
    for start, end in itertools.product(range(4), range(len(text))):
        assert is_utf8(text[start:end]) == decodes(text[start:end])


def test_a_byte_order_mark_is_dropped_and_carriage_returns_are_kept(tmp_path):
    text = "one\r\ntwo\r\n\r\n" * 50
    vocab = Vocab.train([written(tmp_path / "windows.txt", codecs.BOM_UTF8 + text.encode())], min_frequency=1)
    assert tokens(vocab) == tokens(Vocab.train([text], min_frequency=1))
    vocab.save(tmp_path / "saved.vocab")
    loaded = Vocab.load(tmp_path / "saved.vocab")
    assert loaded.encode(text) == vocab.encode(text) and loaded.decode(loaded.encode(text)) == text
    assert pieces(loaded, "\r\n") == ["\r\n"]


def test_a_file_teaches_runs_of_newlines(tmp_path):
    text = "x\n\n\n" * 500
    vocab = Vocab.train(written(tmp_path / "lines.txt", text.encode()))
    assert tokens(vocab) == tokens(Vocab.train([text])) and "ĊĊ" in tokens(vocab)


@pytest.mark.parametrize("text", [prose(2000), prose(2000, 0, HAN, " "), "x\n\n\n" * 500, "猫 \u3000 " * 300], ids=len)
def test_blocks_change_no_word(text, tmp_path, request):
    def learned(source):
        trained = train(Corpus([source]), Settings(min_frequency=1))
        return tokens(trained.vocab), trained.report()

    whole = learned(text)
    request.getfixturevalue("small_blocks")
    for source in (text, written(tmp_path / "a.txt", text.encode()), written(tmp_path / "a.gz", text.encode())):
        assert len(list(Corpus([source]))) > 5
        assert learned(source) == whole


def test_a_line_without_spaces_is_cut_between_characters(small_blocks, tmp_path):
    text = "a🦉猫é" * 500
    found = [part.decode() for part in Corpus([written(tmp_path / "a.txt", text.encode())])]
    assert "".join(found) == text and max(map(len, found)) < 200


@pytest.mark.parametrize(
    ("name", "field", "record"),
    [
        ("a.jsonl", None, lambda text: {"id": 1, "text": text}),
        ("A.NDJSON", "body", lambda text: {"body": text}),
        ("a.json.gz", "doc.body", lambda text: {"doc": {"body": text}}),
        ("a.data", "doc.body", lambda text: {"doc.body": text}),
    ],
)
def test_json_lines(name, field, record, tmp_path):
    lines = [json.dumps(record(text), ensure_ascii=index % 2) for index, text in enumerate([*mixed(), "a\u2028b"])]
    path = written(tmp_path / name, codecs.BOM_UTF8 + "\r\n\r\n".join(lines).encode())
    assert [part.decode() for part in Corpus([path], field=field) if part] == list(filter(None, [*mixed(), "a\u2028b"]))


def test_a_txt_file_is_text_beside_json_lines(tmp_path):
    assert read(written(tmp_path / "a.txt.gz", b"{plain"), field="body") == b"{plain"


@pytest.mark.parametrize("name", ["bad.txt", "bad.gz"])
def test_invalid_utf8_is_named_or_skipped(name, small_blocks, tmp_path, capfd):
    good = "good 猫\n".encode()
    path = written(tmp_path / name, good * 700 + b"caf\xe9\r\n" + good * 3 + "猫".encode()[:2])
    with pytest.raises(WoodstarError, match=rf"{name}, line 701, is not UTF-8 \(it has the byte 0xe9\).*skip"):
        Vocab.train([path])
    assert read(path, skip_invalid=True) == good * 703
    Vocab.train([path], skip_invalid=True)
    assert f"skipped: 2. The first: {path}, line 701" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "cut', r"is not one JSON value \(Unterminated string starting at column 10\)"),
        (b'{"text": "a"} {"text": "b"}', "is not one JSON value"),
        (b'["text"]', "is not a JSON object"),
        (b'{"body": "a"}', r"has no field 'text' .*\['body'\]"),
        (b'{"text": null}', "has null in 'text', where a string belongs"),
        (b'{"text": "\\ud83e"}', r"has half of a character, \\ud83e"),
        (b'{"text": "\xff"}', "is not UTF-8"),
        (b"[" * 100_000, "has JSON that is nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_record_is_named_or_skipped(line, message, tmp_path):
    path = written(tmp_path / "bad.jsonl", b'{"text": "a"}\n\n' + line + b'\n{"text": "b"}\n')
    with pytest.raises(WoodstarError, match=f"bad.jsonl, line 3, {message}"):
        read(path)
    assert read(path, skip_invalid=True) == b"ab"


def test_a_huge_record_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_JSON_LINE_BYTES", 50)
    with pytest.raises(WoodstarError, match="line 1, has over 50 bytes"):
        read(written(tmp_path / "a.json", json.dumps([{"text": "a"}] * 9).encode()), skip_invalid=True)


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:40] + b"\0" * 20 + data[60:]])
def test_a_damaged_gzip_file_is_never_skipped(damage, tmp_path):
    (tmp_path / "a.gz").write_bytes(damage(gzip.compress(prose(500).encode())))
    with pytest.raises(WoodstarError, match=r"a\.gz is a damaged gzip file"):
        read(tmp_path / "a.gz", skip_invalid=True)


def test_a_missing_file_is_found_before_any_is_read(tmp_path):
    with pytest.raises(WoodstarError, match=r"missing\.txt can't be read: No such file"):
        Vocab.train([written(tmp_path / "bad.txt", b"\xff"), tmp_path / "missing.txt"])
    with pytest.raises(WoodstarError, match="can't be read: Is a directory"):
        Vocab.train([tmp_path])
