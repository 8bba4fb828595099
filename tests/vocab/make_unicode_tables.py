"""Write src/woodstar/vocab/unicode.json by probing `tokenizers`.

Its regexes, its pre-tokenizers and its normalizers each follow another version of Unicode, so no one edition of the
standard's tables gives its ids. Run: python tests/vocab/make_unicode_tables.py (about two minutes).
"""

import json
import string
import struct
from itertools import groupby, pairwise
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

TARGET = Path(__file__).parents[2] / "src/woodstar/vocab/unicode.json"
CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co Cn"
SCRIPTS = "Han Hiragana Katakana Hangul"
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)

nfd = normalizers.NFD().normalize_str
nfc = normalizers.NFC().normalize_str


def edges(characters):
    """A set as the steps from each edge of its ranges to the next, starting outside at zero."""
    points = sorted(map(ord, characters))
    found = [0]
    for _, pairs in groupby(enumerate(points), lambda pair: pair[1] - pair[0]):
        run = [point for _, point in pairs]
        found += [run[0], run[-1] + 1]
    return [after - before for before, after in pairwise(found)]


def matching(pattern):
    keep = normalizers.Replace(Regex(f"(?:(?!{pattern})(?m:.))+"), "")
    return keep.normalize_str("".join(CHARACTERS))


def cut_out_by(pre_tokenizer):
    pieces = pre_tokenizer.pre_tokenize_str("".join(f"aa{character}" for character in CHARACTERS) + "aa")
    return [piece for piece, _ in pieces if len(piece) == 1]


def beside_added_token(**flags):
    """For each character, the ids of an added token followed by it. The model itself turns any text into id 0."""
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.add_tokens([AddedToken("<>", normalized=False, **flags)])
    for start in range(0, len(CHARACTERS), 4096):
        batch = CHARACTERS[start : start + 4096]
        encodings = tokenizer.encode_batch_fast([f"<>{character}" for character in batch])
        yield from zip(batch, (encoding.ids for encoding in encodings), strict=True)


def sets():
    found = {name: matching(rf"\p{{{name}}}") for name in f"{CATEGORIES} {SCRIPTS}".split()}
    found |= {name: matching(name) for name in (r"\s", r"\d")}
    found["Digits"] = cut_out_by(pre_tokenizers.Digits(individual_digits=True))
    found["Punctuation"] = cut_out_by(pre_tokenizers.Punctuation())
    found["single_word"] = [character for character, ids in beside_added_token(single_word=True) if ids == [0]]
    found["strip"] = [character for character, ids in beside_added_token(rstrip=True) if ids == [1]]
    return {name: edges(characters) for name, characters in found.items()}


def cases():
    """What each ASCII letter matches when case is ignored."""
    letters = matching("(?i:[a-z])")
    return {
        letter: normalizers.Replace(Regex(f"(?!(?i:{letter}))."), "").normalize_str(letters)
        for letter in string.ascii_lowercase
    }


def marks(candidates):
    """The combining marks, grouped by class, in canonical order. Marks of one class never swap places."""
    first, last = "\u0334", "\u0345"
    found = [mark for mark in candidates if nfd(last + mark + first) != last + mark + first]
    groups = [[]]
    for mark in nfd("".join(found)):
        if groups[-1] and nfd(mark + chr(groups[-1][-1]))[0] != mark:
            groups.append([])
        groups[-1].append(ord(mark))
    return groups


def normalization():
    parts = {character: nfd(character) for character in CHARACTERS if ord(character) not in HANGUL_SYLLABLES}
    split = {character: found for character, found in parts.items() if found != character}
    return {
        "marks": marks(character for character in parts if character not in split),
        "decompositions": [[ord(character), *map(ord, found)] for character, found in split.items()],
        "compositions": sorted(
            [ord(nfc(found[:-1])), ord(found[-1]), ord(character)]
            for character, found in split.items()
            if nfc(found) == character
        ),
    }


def changes(normalizer):
    """What each character becomes on its own, if that is not itself."""
    others = [character for character in CHARACTERS if character not in "|\uff5c"]
    results = normalizer.normalize_str("|".join(others)).split("|")
    found = dict(zip(others, results, strict=True)) | {"\uff5c": normalizer.normalize_str("\uff5c")}
    return {character: result for character, result in found.items() if result != character}


def rows(changed):
    return [[ord(character), *map(ord, result)] for character, result in changed.items()]


def rewriting():
    def bert(option):
        options = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
        return changes(normalizers.BertNormalizer(**options | {option: True}))

    def deleted(changed):
        return edges(character for character, result in changed.items() if not result)

    cleaned, nmt = bert("clean_text"), changes(normalizers.Nmt())
    compatible = {
        character: parts for character, parts in changes(normalizers.NFKD()).items() if parts != nfd(character)
    }
    return {
        "compatible": rows(compatible),
        "lowercase": rows(changes(normalizers.Lowercase())),
        "accent": deleted(changes(normalizers.StripAccents())),
        "bert_accent": deleted(bert("strip_accents")),
        "bert_chinese": edges(bert("handle_chinese_chars")),
        "bert_control": deleted(cleaned),
        "bert_space": edges(character for character, result in cleaned.items() if result),
        "nmt_control": deleted(nmt),
        "nmt_space": edges(character for character, result in nmt.items() if result),
    }


def graphemes():
    """The classes of UAX #29, as far as `Precompiled` shows them.

    Under a map from every first byte to X, it writes an X for each cluster of under 6 bytes, and for each character
    of a longer one.
    """
    units = [256 << 10] + [0] * 1023
    for byte in range(1, 256):
        units[256 + byte], units[512 + byte] = 768 << 10 | 0x100 | byte, 1 << 31 | 2 * (byte == ord("\n"))
    counter = normalizers.Precompiled(struct.pack("<1025I", 4096, *units) + b"X\0\n\0")
    candidates = [character for character in CHARACTERS[32:] if not 0x20000 <= ord(character) < 0xE0000]

    def giving(count, template):
        lines = counter.normalize_str("\n".join(map(template.format, candidates))).split("\n")
        return {character for character, line in zip(candidates, lines, strict=True) if len(line) == count}

    trailing = giving(1, "a{}")
    found = {
        "trailing": trailing,
        "prepend": giving(1, "{}a"),
        "control": giving(2, "{}\u0301\u0301") | set(CHARACTERS[:32]),
        "picture": giving(4, "{}\u200d©\u0301"),
        "extend": giving(5, "©{}\u200d©\u0301") & trailing,
        "consonant": giving(4, "{}\u094d\u0915\u0301"),
        "linker": giving(4, "\u0915{}\u0915\u0301") & trailing,
        "in_conjunct": giving(5, "\u0915\u094d{}\u0915\u0301") & trailing,
    }
    return {f"grapheme_{name}": edges(characters) for name, characters in found.items()}


if __name__ == "__main__":
    tables = {"cases": cases(), **normalization(), **rewriting(), **graphemes(), **sets()}
    lines = [f"{json.dumps(name)}:{json.dumps(table, separators=(',', ':'))}" for name, table in tables.items()]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")
