"""A vocabulary as the importers describe it, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from woodstar.vocab.regex import Node

# Files often name only one end token, such as the base model's, while the model ends its turns with another.
_KNOWN_ENDS = (
    *("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "</s>"),
    *("<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<start_function_response>"),  # Gemma's
    *("<|return|>", "<|call|>", "<｜end▁of▁sentence｜>", "[EOS]"),
)
_KNOWN_PADS = ("<pad>", "[PAD]", "<|pad|>")

Part = dict[str, Any]
"""An object of a tokenizer.json."""


class Model(IntEnum):
    """By their names in a tokenizer.json, which itself has no LongestMatch."""

    BPE = 0
    WordPiece = 1
    Unigram = 2
    LongestMatch = 3
    WordLevel = 4


@dataclass(frozen=True)
class AddedToken:
    """A token that is found in the text before that is split; if `normalized`, in the normalized text."""

    id: int
    content: str
    special: bool = False
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


@dataclass(frozen=True)
class _Named:
    name: str = field(default="", kw_only=True)
    """What `vocab explain` calls the stage."""


class When(IntEnum):
    """A prefix is missing if the text starts neither with it nor with a space."""

    ALWAYS = 0
    MISSING = 1
    MISSING_AT_START = 2


@dataclass(frozen=True)
class Prepend(_Named):
    text: str
    when: When = When.ALWAYS


@dataclass(frozen=True)
class Replace(_Named):
    pattern: Node
    new: str
    anchored: bool = False


@dataclass(frozen=True)
class Strip(_Named):
    left: bool
    right: bool


@dataclass(frozen=True)
class MapCharacters(_Named):
    """Three sets of characters that go, become a space, or get one on each side; and others that become strings."""

    deleted: int = 0
    blanked: int = 0
    padded: int = 0
    replaced: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class NormalForm(_Named):
    composed: bool
    compatible: bool = False


@dataclass(frozen=True)
class Precompiled(_Named):
    """SentencePiece's character map, as it stores that."""

    data: bytes


class Behavior(IntEnum):
    """What a split does with a match."""

    ISOLATED = 0
    REMOVED = 1
    WITH_PREVIOUS = 2
    WITH_NEXT = 3
    CONTIGUOUS = 4


@dataclass(frozen=True)
class Split(_Named):
    """With `on_bytes`, the pattern sees each byte as the letter that a byte-level vocabulary spells it with."""

    pattern: Node
    behavior: Behavior = Behavior.ISOLATED
    invert: bool = False
    on_bytes: bool = False


Rewrite = Prepend | Replace | Strip | MapCharacters | NormalForm | Precompiled
Stage = Rewrite | Split


@dataclass(frozen=True)
class Decoder:
    """How a token becomes text: `separator` goes before it, unless it has a `continuation` to lose instead.

    Of the first token, `strip_space` drops one space and `strip_first_token` all. The space that replaces an
    `ending` waits for the next token.
    """

    byte_letters: bool = False
    separator: str = ""
    continuation: str | None = None
    ending: str | None = None
    replacements: tuple[tuple[str, str], ...] = ()
    byte_tokens: bool = False
    strip_space: bool = False
    strip_first_token: bool = False


@dataclass
class Definition:
    """`tokens` are spellings by id. `pieces` are those that the model knows, and `silent` ids are gaps with no text.

    A merge is (left id, right id, merged id, rank). The lowest rank goes first, and then the leftmost.

    Every importer describes what lies around the model as the `parts` of a tokenizer.json. The image keeps those, and
    `pipeline.set_parts` makes the stages and the decoder from them, so the two cannot differ.
    """

    tokens: list[str]
    pieces: dict[str, int]
    model: Model = Model.BPE
    silent: set[int] = field(default_factory=set)
    added: dict[str, AddedToken] = field(default_factory=dict)

    merges: list[tuple[int, int, int, int]] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    continuation: str = ""
    ending: str = ""
    longest_word: int = 0
    byte_fallback: bool = False
    ignore_merges: bool = False
    fuse_unknown: bool = False
    as_sentencepiece: bool = False
    """Unigram's sums and the character map follow SentencePiece, where `tokenizers` differs from it."""

    parts: dict[str, Part | None] = field(default_factory=dict)
    normalizer: list[Rewrite] = field(default_factory=list)
    splitter: list[Stage] = field(default_factory=list)
    decoder: Decoder = field(default_factory=Decoder)
    byte_level: bool = False
    trim_offsets: bool = False

    unknown: int | None = None
    padding: int | None = None
    prefix: list[int] = field(default_factory=list)
    suffix: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)

    def find(self, token: str) -> int | None:
        return self.added[token].id if token in self.added else self.pieces.get(token)

    def all_ends(self) -> list[int]:
        # In gpt-oss's format <|end|> ends a message, and an answer goes on with the next.
        goes_on = self._special_among(("<|end|>",)) if {"<|return|>", "<|call|>"} <= self.added.keys() else []
        return sorted({*self.ends, *self._special_among(_KNOWN_ENDS)} - set(goes_on))

    def roles(self) -> list[int]:
        """The ids of padding, unknown text, the start and the end; -1 for none."""
        candidates = (
            [self.padding, *self._special_among(_KNOWN_PADS)],
            [self.unknown],
            self.prefix,
            [*self.suffix[-1:], *self.ends, *self._special_among(_KNOWN_ENDS)],
        )
        return [next((id for id in ids if id is not None), -1) for ids in candidates]

    def _special_among(self, names: tuple[str, ...]) -> list[int]:
        return [token.id for token in map(self.added.get, names) if token and token.special]
