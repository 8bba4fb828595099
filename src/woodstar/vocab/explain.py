"""What each stage, and each merge, does to a text."""

from dataclasses import dataclass

from woodstar.errors import WoodstarError
from woodstar.vocab import contents
from woodstar.vocab.spelling import utf8
from woodstar.vocab.vocabulary import Vocab, native_image

MAX_TEXT_BYTES = 100_000


@dataclass(frozen=True)
class Token:
    id: int
    token: str
    score: float | None = None


@dataclass(frozen=True)
class Stage:
    """`pieces` is the text after the stage: strings, and the added tokens that have been found."""

    name: str
    pieces: list[str | Token]


@dataclass(frozen=True)
class Merge:
    left: str
    right: str
    merged: str
    rank: int


@dataclass(frozen=True)
class Word:
    """`merges` are in the order in which they happen. A word that is taken whole has none."""

    text: str
    merges: list[Merge]
    tokens: list[Token]


@dataclass(frozen=True)
class Explanation:
    """`words` has each distinct word once, and `tokens` are those of the whole text."""

    model: str
    stages: list[Stage]
    words: list[Word]
    tokens: list[Token]


def explain(vocab: Vocab, text: str, *, add_special: bool = False, parse_special: bool = False) -> Explanation:
    """The encoder itself runs each time, stopped after one more stage."""
    data = utf8(text, "The text")
    if len(data) > MAX_TEXT_BYTES:
        raise WoodstarError(f"The text has {len(data):,} bytes, and at most {MAX_TEXT_BYTES:,} can be explained.")
    described, scores = contents.description(vocab), contents.scores(vocab)

    def token(id: int) -> Token:
        return Token(id, vocab.id_to_token(id), scores[id] if scores else None)

    def word(piece: bytes) -> Word:
        ids, merges = native_image(vocab).encode_word(piece)
        if described["model"]["ignore_merges"] and len(ids) == 1:
            merges = []
        spell = vocab.id_to_token
        steps = [Merge(spell(left), spell(right), spell(merged), rank) for left, right, merged, rank in merges]
        return Word(_shown(piece), steps, list(map(token, ids)))

    names: list[str] = described["stages"]
    stages = []
    for count, name in enumerate(names, 1):
        if names[count : count + 1] != [name] or name == "Split":  # one step of the file may take several stages
            pieces = native_image(vocab).pieces(data, parse_special, count)
            stages.append(Stage(name, [token(piece) if isinstance(piece, int) else _shown(piece) for piece in pieces]))
    last = native_image(vocab).pieces(data, parse_special, len(names))
    words = [word(piece) for piece in dict.fromkeys(last) if isinstance(piece, bytes)]
    ids = vocab.encode(text, add_special=add_special, parse_special=parse_special)
    return Explanation(described["model"]["type"], stages, words, list(map(token, ids)))


def _shown(piece: bytes) -> str:
    return piece.decode(errors="backslashreplace")
