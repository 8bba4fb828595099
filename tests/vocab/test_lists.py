"""Vocabularies with a token on each line: vocab.txt and TSV."""

import csv
import io
import json

import pytest

from tests.vocab.samples import assert_same, built, texts, wordpiece_tokenizer, write_gguf
from woodstar import WoodstarError


def tokens_of(reference):
    return list(map(reference.id_to_token, range(reference.get_vocab_size())))


def table(folder, data):
    (folder / "a.tsv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return built(folder / "a.tsv")


@pytest.mark.parametrize("lowercase", [True, False])
def test_vocab_txt_as_windows_saves_it(lowercase, tmp_path):
    reference = wordpiece_tokenizer(lowercase)
    (tmp_path / "vocab.txt").write_text("\n".join(tokens_of(reference)) + "\n\n", "utf-8-sig", newline="\r\n")
    assert_same(built(tmp_path / "vocab.txt"), reference, texts(100, extra=["[MASK]"]))


def test_a_folders_config_decides_on_case(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\nrain\nRain\n")
    assert built(tmp_path).encode("Rain") == [2]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True}))
    assert built(tmp_path).encode("Rain") == [1]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertJapaneseTokenizer"}))
    with pytest.raises(WoodstarError, match="class 'BertJapaneseTokenizer'"):
        built(tmp_path)


def test_wordpiece_in_gguf(tmp_path):
    reference = wordpiece_tokenizer()
    tokens = tokens_of(reference)
    spelled = tokens[:5] + [token[2:] if token.startswith("##") else f"▁{token}" for token in tokens[5:]]
    keys = {"model": "bert", "tokens": spelled, "token_type": [3] * 5 + [1] * (len(tokens) - 5)}
    assert_same(built(write_gguf(tmp_path / "m.gguf", keys)), reference, texts(100))


def test_a_tsv_encodes_by_longest_match(tmp_path):
    samples = texts(150, 3)
    tokens = sorted({text[at : at + size] for text in samples[:60] for at in (0, 3, 5) for size in (1, 2, 5)} - {""})
    rows = [
        f"{id}\t{''.join(f'{chr(92)}x{byte:02x}' for byte in token.encode())}\t-1.5"
        for id, token in enumerate(tokens, 1)
    ]
    vocab = table(tmp_path, "\n".join(["0\t<unk>\t0", *rows]))
    for text in samples:
        ids, rest = [], text
        while rest:
            longest = max(filter(rest.startswith, tokens), key=len, default="")
            ids.append(tokens.index(longest) + 1 if longest else 0)
            rest = rest[len(longest) or 1 :]
        assert vocab.encode(text) == ids


def test_a_tsv_as_people_save_it(tmp_path):
    rows = [
        "\ufeffMy vocabulary",
        "id\ttoken\tscore",
        "7\t a\t1e-3",
        "",
        "2\t\\t\\\\",
        "0\t[UNK]\t\t",
        "3\t猫\t-2",
        "4\t</s>",
    ]
    vocab = table(tmp_path, "\r\n".join(rows))
    assert len(vocab) == 8 and vocab.encode(" a猫?\t\\", add_special=True) == [7, 3, 0, 2, 4]
    assert vocab.decode([7, 5, 3]) == " a猫"


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_tsv_from_a_spreadsheet(quoting, tmp_path):
    tokens, data = ['"', '","', "a", "id"], io.StringIO()
    rows = [["Tokens"], ["Score", "Note", "Token", "ID"], *([-1, "ok", token, id] for id, token in enumerate(tokens))]
    csv.writer(data, "excel-tab", quoting=quoting).writerows(rows)
    vocab = table(tmp_path, data.getvalue())
    assert [vocab.id_to_token(id) for id in range(len(vocab))] == tokens


def test_quotes_that_no_spreadsheet_wrote_are_text(tmp_path):
    assert table(tmp_path, '0\t"\n1\t","\n2\t""\n').encode('",""""') == [1, 2, 0]


def test_a_tsv_may_fall_back_to_bytes(tmp_path):
    vocab = table(tmp_path, "0\t<0xC3>\n1\t<0xA9>\n2\ta\n3\t<unk>\n")
    assert vocab.encode("aéß") == [2, 0, 1, 3] and vocab.decode([2, 0, 1]) == "aé"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"0\ta\n1\tcaf\xe9\n", "line 2 is not UTF-8"),
        ("0\ta\n0\tb\n", "line 2 has the id 0, which an earlier line has"),
        ("0\ta\n9999999\tb\n", "line 2 has the id 9999999, which is beyond"),
        ("0\ta\n1 b 0\n", "line 2, '1 b 0', is not an id"),
        ("0\ta\t1,5\n", "line 1 has the score '1,5'"),
        ("0,a,1\n1,b,2\n", "no line of it"),
        ("id\tscore\n0\t-1.5\n", "no column named token"),
        ("0\t\t-1\n1\t\t-2\n", "no line of it"),
        ("O\ta\t0\n1\tb\t0\n", "line 1, .* is not an id"),
    ],
)
def test_a_bad_line_is_named(data, message, tmp_path):
    with pytest.raises(WoodstarError, match=f"a.tsv.*{message}"):
        table(tmp_path, data)
