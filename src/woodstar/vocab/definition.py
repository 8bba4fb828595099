"""A vocabulary as the importers describe it, whatever file it came from."""

from dataclasses import dataclass, field
from enum import IntEnum

from woodstar.vocab.regex import Node

# Files often name only one end token, such as the base model's, while the model ends its turns with another.
_KNOWN_ENDS = ("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "</s>")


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
class Nfc:
    pass


class When(IntEnum):
    ALWAYS = 0
    MISSING = 1
    MISSING_AT_START = 2


@dataclass(frozen=True)
class Prepend:
    text: str
    when: When = When.ALWAYS


@dataclass(frozen=True)
class Replace:
    old: str
    new: str


class Behavior(IntEnum):
    """What a split does with a match."""

    ISOLATED = 0
    REMOVED = 1
    WITH_PREVIOUS = 2
    WITH_NEXT = 3
    CONTIGUOUS = 4


@dataclass(frozen=True)
class Split:
    """With `on_bytes`, the pattern sees each byte as the letter that a byte-level vocabulary spells it with."""

    pattern: Node
    behavior: Behavior = Behavior.ISOLATED
    invert: bool = False
    on_bytes: bool = False


Rewrite = Nfc | Prepend | Replace
Stage = Rewrite | Split


@dataclass(frozen=True)
class Decoder:
    """How a token becomes text. Of the first token, `strip_space` drops one space and `strip_first_token` all."""

    byte_letters: bool = False
    replacements: tuple[Replace, ...] = ()
    byte_tokens: bool = False
    separator: str = ""
    strip_space: bool = False
    strip_first_token: bool = False


@dataclass
class Definition:
    """`tokens` are spellings by id. `pieces` are those that BPE knows, and `silent` ids are gaps that have no text.

    A merge is (left id, right id, merged id, rank). The lowest rank goes first, and then the leftmost.
    """

    tokens: list[str]
    pieces: dict[str, int]
    merges: list[tuple[int, int, int, int]]
    decoder: Decoder
    silent: set[int] = field(default_factory=set)
    added: dict[str, AddedToken] = field(default_factory=dict)
    normalizer: list[Rewrite] = field(default_factory=list)
    splitter: list[Stage] = field(default_factory=list)
    byte_level: bool = False
    byte_fallback: bool = False
    ignore_merges: bool = False
    unknown: int | None = None
    fuse_unknown: bool = False
    prefix: list[int] = field(default_factory=list)
    suffix: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)

    def find(self, token: str) -> int | None:
        return self.added[token].id if token in self.added else self.pieces.get(token)

    def all_ends(self) -> list[int]:
        known = [token.id for token in map(self.added.get, _KNOWN_ENDS) if token and token.special]
        return sorted({*self.ends, *known})
