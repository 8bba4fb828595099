"""Seeded texts, and small tokenizers made by the reference library."""

import base64
import json
import random
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from woodstar import Vocab, WoodstarError
from woodstar.vocab import contents
from woodstar.vocab.importers import build_image

_WORDS = """
the Rain rain HTTP camelCase it 's 'S 't 'RE 'll 'd 'ſ ' 1 23 456 7890 ٣ ² ½ Ⅷ
! ?! ... / - _ $ + ` ~ « 。 ， € ▁ Ġ é ß ǅ ʰ я Ж 猫 中文 ねこ カ 한 글 🦉 👩‍🔬 𝒜
e\u0301 \u0323\u0307 \u0307\u0323 \u212b \u1100\u1161\u11a8 \u0958 \u0344 \u093f
"""
FRAGMENTS = [
    *_WORDS.split(),
    *[" "] * 8,
    *["  ", "   ", "\n", "\n\n", "\r\n", "\t", "\x85", "\x1c", "\xa0", "\u180e", "\u200b", "\u2000", "\u3000", "\0"],
]


def random_character(rng):
    point = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000, 0x110000]))
    return "?" if 0xD800 <= point < 0xE000 else chr(point)


def texts(count, seed=0, extra=()):
    rng = random.Random(seed)
    fragments = FRAGMENTS + list(extra) * 6

    def fragment():
        return random_character(rng) if rng.random() < 0.1 else rng.choice(fragments)

    return ["".join(fragment() for _ in range(rng.randrange(20))) for _ in range(count)]


def ascii_text(count):
    """Long stretches of ASCII are scanned two bytes at a time."""
    return "".join(random.Random(0).choices([one for one in FRAGMENTS if one.isascii()] + ["é"], k=count))


def byte_level(use_regex=False, add_prefix_space=False):
    return pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)


def split(pattern, behavior="isolated", invert=False):
    return pre_tokenizers.Split(Regex(pattern), behavior, invert)


@cache
def _trained(is_byte_level):
    """Trained on unsplit text, so that merges cross every kind of boundary and a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    if is_byte_level:
        tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(), decoders.ByteLevel()
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        options = {"special_tokens": ["<unk>", "<s>", "</s>"]}
        options["initial_alphabet"] = sorted(set("".join(FRAGMENTS)) - set(" 🦉ß\0"))
        options["limit_alphabet"] = len(options["initial_alphabet"])
    tokenizer.train_from_iterator(texts(1500, 1), trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options))
    return tokenizer.to_str()


def byte_tokenizer(*stages, **model):
    document = json.loads(_trained(True))
    document["model"] |= model
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(stages) or [byte_level(use_regex=True)])
    return tokenizer


def sentencepiece_tokenizer(legacy=True, byte_tokens=range(256), **model):
    """As transformers converts Llama's."""
    document = json.loads(_trained(False))
    pieces = document["model"]["vocab"]
    pieces |= {f"<0x{byte:02X}>": id for id, byte in enumerate(byte_tokens, len(pieces))}
    document["model"] |= {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True} | model
    tokenizer = Tokenizer.from_str(json.dumps(document))
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.normalizer = normalizers.Sequence([])
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


@cache
def _pieces():
    """Frequent stretches of the sample texts. Some characters are left out, to be unknown."""
    text = "".join(texts(400, 1)).replace(" ", "▁")
    counts = Counter(text[at : at + size] for size in (1, 2, 3, 4, 6) for at in range(len(text) - size))
    return [piece for piece, _ in counts.most_common(1500) if not set(piece) & set("🦉ß\0")]


def unigram_tokenizer(byte_fallback=False):
    """Scores are coarse, so that many paths tie."""
    rng = random.Random(0)
    pieces = [*_pieces(), *(f"<0x{byte:02X}>" for byte in range(256) if byte_fallback)]
    scores = [("<unk>", 0.0), ("</s>", 0.0), *((piece, -rng.randint(2, 30) / 3) for piece in pieces)]
    tokenizer = Tokenizer(models.Unigram(scores, 0, byte_fallback))
    tokenizer.add_special_tokens(["<unk>", "</s>"])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Sequence([decoders.Metaspace(), *[decoders.ByteFallback()] * byte_fallback])
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return tokenizer


def wordpiece_tokenizer(lowercase=True, prefix="##", **model):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = [piece for piece in _pieces() if "▁" not in piece and piece.isprintable() and piece.split() == [piece]]
    words = [word.lower() for word in words] if lowercase else words
    tokens = dict.fromkeys([*special, *words, *(prefix + word for word in words[:600])])
    pieces = {token: id for id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]", continuing_subword_prefix=prefix, **model))
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece(prefix)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def character_map():
    """The one that SentencePiece compiled into a fixture."""
    model = built(Path(__file__).with_name("fixtures") / "unigram.model")
    step = contents.description(model)["parts"]["normalizer"]["normalizers"][0]
    return normalizers.Precompiled(base64.b64decode(step["precompiled_charsmap"]))


KINDS = {
    "byte-level": byte_tokenizer,
    "sentencepiece": sentencepiece_tokenizer,
    "wordpiece": wordpiece_tokenizer,
    "unigram": unigram_tokenizer,
}


def built(path):
    return Vocab(np.frombuffer(build_image(path), np.uint8))


def ours(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return built(folder / "tokenizer.json")


def assert_same(vocab, reference, samples):
    for parse_special in (False, True):
        reference.encode_special_tokens = not parse_special
        for text in samples:
            ids = reference.encode(text, add_special_tokens=parse_special).ids
            assert vocab.encode(text, parse_special=parse_special, add_special=parse_special) == ids, ascii(text)
            skip = not parse_special
            assert vocab.decode(ids, skip_special=skip) == reference.decode(ids, skip_special_tokens=skip), ascii(text)
        with suppress(WoodstarError):  # after this much text there is a memo, so the second pass goes through that
            vocab.encode(" " * 10_000)


def gguf_keys(tokenizer, pre):
    """The keys that llama.cpp's converter writes for a byte-level tokenizer, less their common prefix."""
    added = tokenizer.get_added_tokens_decoder()
    ids = range(tokenizer.get_vocab_size())
    return {
        "model": "gpt2",
        "pre": pre,
        "tokens": [tokenizer.id_to_token(id) for id in ids],
        "token_type": [1 if id not in added else 3 if added[id].special else 4 for id in ids],
        "merges": [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
    }


def write_gguf(path, keys, templates=None, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    for name, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{name}", value, gguf.GGUFValueType.get_type(value))
    if templates:
        writer.add_chat_template(templates)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path
