import random
import re

import pytest
from tokenizers import AddedToken, normalizers, pre_tokenizers

from tests.vocab.samples import (
    ascii_text,
    assert_same,
    built,
    byte_level,
    byte_tokenizer,
    gguf_keys,
    ours,
    split,
    texts,
    write_gguf,
)
from woodstar import WoodstarError
from woodstar.vocab import regex, unicode

# As the models' own tokenizer.json files spell them.
LLAMA = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
TEKKEN = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
GPT4O = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
DEEPSEEK_V3 = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"""  # noqa: E501
QWEN35 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
KIMI = r"[\p{Han}]+|" + GPT4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"\n/]", r"\n]")
EACH_DIGIT = pre_tokenizers.Digits(individual_digits=True)

RULES = {
    "gpt-2": [byte_level(use_regex=True)],
    "olmo": [byte_level(use_regex=True)],
    "smollm": [EACH_DIGIT, byte_level(use_regex=True)],
    "llama-bpe": [split(LLAMA), byte_level()],
    "dbrx": [split(LLAMA, "removed", invert=True), byte_level()],
    "qwen2": [split(LLAMA.replace("{1,3}", "")), byte_level()],
    "qwen35": [split(QWEN35), byte_level()],
    "lfm2": [split(LLAMA), byte_level()],
    "kimi-k2": [split(KIMI), byte_level()],
    "minicpm5": [split(r"\p{N}{1,3}"), split(LLAMA.replace("{1,3}", "+")), byte_level()],
    "tekken": [split(TEKKEN), byte_level()],
    "gpt-4o": [split(GPT4O), byte_level()],
    "falcon": [
        pre_tokenizers.Punctuation("contiguous"),
        byte_level(use_regex=True),
        pre_tokenizers.Digits(),
        split("[0-9][0-9][0-9]"),
    ],
    "deepseek-coder": [
        *map(split, ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+"]),
        EACH_DIGIT,
        byte_level(),
    ],
    "deepseek-v3": [*map(split, [r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+", DEEPSEEK_V3]), byte_level()],
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_gives_the_reference_ids_spelled_out_and_by_name(name, tmp_path):
    plain = byte_tokenizer()
    # No merge makes this token, so only a rule that ignores merges finds it.
    pieces = plain.get_vocab() | {"whole": plain.get_vocab_size()}
    reference = byte_tokenizer(
        *RULES[name], vocab=pieces, ignore_merges=name in ("llama-bpe", "lfm2", "minicpm5", "tekken", "kimi-k2")
    )
    if name in ("qwen2", "qwen35", "olmo"):
        reference.normalizer = normalizers.NFC()
    reference.add_special_tokens(["<|end|>"])
    reference.add_tokens([AddedToken("<think>", normalized=False)])
    samples = [*texts(200, extra=["<|end|>", "<think>", "\nwhole\n"]), ascii_text(3000)]
    if name != "kimi-k2":  # which is published with no tokenizer.json
        assert_same(ours(reference, tmp_path), reference, samples)
    assert_same(built(write_gguf(tmp_path / "m.gguf", gguf_keys(reference, name))), reference, samples)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviors(behavior, invert, tmp_path):
    stages = split(r"\s|\d", behavior, invert), pre_tokenizers.Split(".", behavior), byte_level(add_prefix_space=invert)
    reference = byte_tokenizer(*stages)
    assert_same(ours(reference, tmp_path), reference, [*texts(60), ascii_text(1000)])


def random_pattern(rng, depth=0):
    def part():
        if rng.random() < 0.15:
            return rng.choice([r"(?!\S)", "(?=a)", "(?![ab])", "$", r"\z"])
        if depth < 2 and rng.random() < 0.25:
            return rng.choice(["(?:", "("]) + random_pattern(rng, depth + 1) + ")" + rng.choice(["", "+", "?", "{2}"])
        atom = rng.choice(["a", "b", " ", ".", "[ab]", "[^a]", r"\s", r"\p{L}", r"\P{Ll}", "(?i:s)", "(?i:[a-s])"])
        return atom + rng.choice(["", "", "+", "*", "?", "+?", "*?", "??", "++", "*+", "?+", "{1,2}", "{2,}", "{1,3}?"])

    return "|".join("".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 2)))


def test_random_patterns_match_as_oniguruma_does(tmp_path):
    rng = random.Random(0)
    compared = 0
    while compared < 60:
        pattern = random_pattern(rng)
        try:
            regex.parse(pattern)
        except WoodstarError as error:
            assert re.search("no characters|is empty", str(error))
            continue
        # Gaps are dropped, and each match gets a space, so the ids show exactly what matched.
        stages = split(pattern, "removed", invert=True), byte_level(add_prefix_space=True)
        reference = byte_tokenizer(*stages, merges=[], vocab=alphabet_only())
        vocab = ours(reference, tmp_path)
        for _ in range(40):
            text = "".join(rng.choices("aabb \nSſ猫", k=rng.randrange(12)))
            assert vocab.encode(text) == reference.encode(text).ids, (pattern, text)
        text = "".join(rng.choices("aabb \n\nS", k=8200))  # enough for a memo, and so for double moves
        assert vocab.encode(text) == reference.encode(text).ids, pattern
        compared += 1


def alphabet_only():
    return {letter: id for id, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}


@pytest.mark.parametrize(
    "name", [r"\p{L}", r"\p{Lu}", r"\p{M}", r"\p{N}", r"\p{P}", r"\p{S}", r"\p{Han}", r"\s", r"\d"]
)
def test_classes_agree_at_the_edges_of_their_ranges(name, tmp_path):
    characters = regex.parse(name).set
    edges = unicode.members((characters ^ characters << 1) & unicode.EVERYTHING).nonzero()[0].tolist()
    points = [point + step for point in edges for step in (-1, 0)] + list(range(0, 0x110000, 311))
    text = "".join(chr(point) for point in points if not 0xD800 <= point < 0xE000)
    reference = byte_tokenizer(split(name, "removed"), byte_level(), merges=[], vocab=alphabet_only())
    assert ours(reference, tmp_path).encode(text) == reference.encode(text).ids


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"(?<=a)b", "construct at '\\(\\?<="),
        (r"\bword", "construct at"),
        (r"^a", "construct at '\\^a"),
        (r"(a)\1", "construct at"),
        (r"[a&&b]", "construct at '&&"),
        (r"a{1,2}+", "construct at '\\+"),
        (r"a(?=bc)", "lookahead of more than one"),
        (r"\p{Greek}", "Greek"),
        (r"a*", "no characters"),
        (r"(a?)+b", "repetition"),
        (r"(?i:ss)", "ligature"),
        (r"(?i:é)", "beyond ASCII"),
        ("(" * 30 + "a" + ")" * 30, "deep"),
        (r"(a{99}){99}", "too complex"),
        (r"[ab]*a[ab]{20}", "too complex"),
    ],
)
def test_what_an_automaton_cannot_do_is_refused_by_name(pattern, cause, tmp_path):
    with pytest.raises(WoodstarError, match=f"tokenizer.json.*{cause}"):
        ours(byte_tokenizer(split(pattern), byte_level()), tmp_path)


def test_a_rule_that_would_take_quadratic_time_gives_up(tmp_path):
    vocab = ours(byte_tokenizer(split(r"\s+$"), byte_level()), tmp_path)
    assert vocab.decode(vocab.encode(" " * 1000 + "a")) == " " * 1000 + "a"
    with pytest.raises(WoodstarError, match="quadratic"):
        vocab.encode(" " * 30_000 + "a")
