import codecs
import gzip
import json

import pytest

from tests.vocab.training.corpora import HAN, prose, tokens
from woodstar import Vocab

TEXTS = [prose(1500, 1), prose(1500, 2), prose(500, 3, HAN)]


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("one.txt", "two.txt.gz", "三.jsonl")]
    paths[0].write_text(TEXTS[0])
    paths[1].write_bytes(gzip.compress(TEXTS[1].encode()))
    paths[2].write_text(json.dumps({"body": TEXTS[2]}))
    return paths


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocab") / "saved.vocab"
    Vocab.train(TEXTS[:1], size=400, special_tokens=["<|end|>"]).save(path)
    return path


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--max-token-bytes 5 --min-frequency 3", {"max_token_bytes": 5, "min_frequency": 3}),
        ("--language en --no-split-punctuation", {"language": "en", "split_punctuation": False}),
        (
            "--model wordpiece --special-token <a> --special-token <b>",
            {"model": "wordpiece", "special_tokens": ["<a>", "<b>"]},
        ),
    ],
)
def test_build(flags, options, woodstar, files, tmp_path):
    out = tmp_path / "out.vocab"
    command = ["vocab", "build", "--input", *files, "--output", out, "--field", "body", "--vocab-size", 400]
    report = woodstar(*command, *flags.split(), "--json").json()
    vocab = Vocab.load(out)
    assert tokens(vocab) == tokens(Vocab.train(TEXTS, size=400, **options))
    assert report["size"] == 400 and report["changed"] is None
    assert report["bytes_per_token"] == len("".join(TEXTS).encode()) / sum(len(vocab.encode(text)) for text in TEXTS)


def test_build_on_a_base_from_standard_input(woodstar, saved, tmp_path):
    stdin = gzip.compress(b"\xff\n" + TEXTS[2].encode())
    done = woodstar(
        "vocab", "build", "--input", "-", "-o", tmp_path / "o.json", "--base", saved, "--skip-invalid", stdin=stdin
    )
    assert done.status == 0 and "Standard input, line 1" in done.err and "of 30,000 tokens" in done.err
    assert "400 tokens" in done.out and "of the text now has other ids" in done.out
    assert tokens(Vocab.load(tmp_path / "o.json"))[:400] == tokens(Vocab.load(saved))


@pytest.mark.parametrize(
    ("out", "status", "message"),
    [
        ("out.bin", 2, "must be one of .vocab"),
        ("missing/out.vocab", 1, "Cannot write"),
        ("in.json", 1, "is also an input"),
        ("old.vocab", 1, "in.json, line 2, is not one JSON value"),
    ],
)
def test_a_failed_build_loses_nothing(out, status, message, woodstar, tmp_path):
    before = {tmp_path / "in.json": b'{"text": "a"}\n{', tmp_path / "old.vocab": b"old"}
    for path, data in before.items():
        path.write_bytes(data)
    done = woodstar("vocab", "build", "--input", tmp_path / "in.json", "-o", tmp_path / out)
    assert (done.status, done.out) == (status, "") and message in done.err
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", ["a.vocab", "a.vocab.lz4", "a.json"])
def test_convert(name, woodstar, saved, tmp_path):
    done = woodstar("vocab", "convert", saved, "-o", tmp_path / name)
    assert (done.status, done.out) == (0, "") and "400 tokens" in done.err
    assert Vocab.load(tmp_path / name).encode(TEXTS[1]) == Vocab.load(saved).encode(TEXTS[1])


def test_no_file_of_a_source_is_replaced(woodstar, saved, files, tmp_path):
    (folder := tmp_path / "model").mkdir()
    Vocab.load(saved).save(folder / "tokenizer.json")
    (folder / "config.json").write_text("{}")
    (link := tmp_path / "link.json").symlink_to(folder / "tokenizer.json")
    before = {path: path.read_bytes() for path in (saved, *folder.iterdir())}
    for source, out in (saved, saved), (folder, link), *((folder, file) for file in folder.iterdir()):
        for command in ["convert", source], ["build", "--input", files[0], "--base", source]:
            done = woodstar("vocab", *command, "-o", out)
            assert done.status == 1 and "is also an input" in done.err
    assert {path: path.read_bytes() for path in before} == before
    assert woodstar("vocab", "convert", folder, "-o", folder / "small.vocab").status == 0


def test_a_text_has_a_limit(woodstar, saved, monkeypatch):
    monkeypatch.setattr("woodstar.cli.prompts.MAX_EXACT_BYTES", 4)
    assert woodstar("vocab", "encode", saved, stdin=b"four").status == 0
    assert "/dev/zero has over 4 bytes" in woodstar("vocab", "encode", saved, "--input", "/dev/zero").err


def test_decoding_undoes_encoding(woodstar, saved, monkeypatch):
    monkeypatch.setattr("woodstar.cli.vocab._IDS_AT_ONCE", 3)
    text = "one\r\n\0two 猫\n"
    ids = woodstar("vocab", "encode", saved, stdin=codecs.BOM_UTF8 + text.encode()).out
    assert list(map(int, ids.split())) == Vocab.load(saved).encode(text)
    assert woodstar("vocab", "decode", saved, "--json", stdin=ids.encode()).json() == {"text": text}
    assert woodstar("vocab", "decode", saved, *ids.split()[-4:]).out == "猫\n"


def test_special_tokens_and_lists(woodstar, saved, tmp_path):
    result = woodstar("vocab", "encode", saved, "<|end|>!", "--parse-special", "--json").json()
    assert result == {"ids": [0, 1], "tokens": ["<|end|>", "!"]}
    assert 0 not in woodstar("vocab", "encode", saved, "<|end|>!", "--json").json()["ids"]
    (tmp_path / "ids").write_text("[0, 1]\n")
    assert woodstar("vocab", "decode", saved, "--input", tmp_path / "ids").out == "<|end|>!"
    assert woodstar("vocab", "decode", saved, "0,1", "--skip-special").out == "!"


def test_explain(woodstar, tmp_path):
    Vocab.train(["ab", " abc"] * 9, size=260, special_tokens=["<s>"], language="en").save(tmp_path / "a.vocab")
    command = "vocab", "explain", tmp_path / "a.vocab", "<s>x abc", "--parse-special"
    assert [" ".join(line.split()) for line in woodstar(*command).out.splitlines()] == [
        "Added tokens '<s>'=0 'x abc'",
        "ByteLevel '<s>'=0 'x' ' abc'",
        "BPE 'x' -> 'x'=88",
        "BPE ' abc' -> 'Ġabc'=259",
        "merge 0 'a' + 'b' -> 'ab'",
        "merge 1 'Ġ' + 'ab' -> 'Ġab'",
        "merge 2 'Ġab' + 'c' -> 'Ġabc'",
        "Ids 0 88 259",
    ]
    merges = woodstar(*command, "--json").json()["words"][1]["merges"]
    assert merges[0] == {"left": "a", "right": "b", "merged": "ab", "rank": 0}


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "message"),
    [
        (["decode", "1", "two"], b"", 1, "'two' is not a token id"),
        (["decode", "400"], b"", 1, "400 is out of range"),
        (["encode"], b"tea\ncaf\xe9", 1, "Standard input, line 2, is not UTF-8"),
        (["encode", "text", "--input", "a"], b"", 2, "not both"),
    ],
)
def test_mistakes_are_named(arguments, stdin, status, message, woodstar, saved):
    done = woodstar("vocab", arguments[0], saved, *arguments[1:], stdin=stdin)
    assert done.status == status and message in done.err
