"""Write src/woodstar/vocab/unicode.json by probing `tokenizers`.

Its regexes, its pre-tokenizers and its normalizers each follow another version of Unicode, so no one edition of the
standard's tables gives its ids. Run: python tests/vocab/make_unicode_tables.py (about a minute).
"""

import json
import string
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


if __name__ == "__main__":
    tables = {"cases": cases(), **normalization(), **sets()}
    lines = [f"{json.dumps(name)}:{json.dumps(table, separators=(',', ':'))}" for name, table in tables.items()]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")
