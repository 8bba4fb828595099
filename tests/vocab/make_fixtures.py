"""Write the small files in fixtures/. Needs sentencepiece: python -m tests.vocab.make_fixtures.

An image of a released version must go on opening, so one that exists is never written again.
"""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.vocab.samples import byte_level, ours, split, texts
from woodstar.runtime._native.vocab import VERSION

FIXTURES = Path(__file__).with_name("fixtures")


def write_ids(name, encode, extra=()):
    lines = [json.dumps([text, encode(text)], separators=(",", ":")) for text in texts(40, 2, extra)]
    (FIXTURES / name).write_text("[\n" + ",\n".join(lines) + "\n]\n")


def make_sentencepiece_model():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts(300, 1)),
        model_writer=model,
        model_type="bpe",
        vocab_size=700,
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    (FIXTURES / "tokenizer.model").write_bytes(model.getvalue())
    write_ids("tokenizer.model.json", sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode)


# Keys of one and of several characters, one that starts another, and a deletion.
_RULES = {
    "ß": "ss",
    "\t": " ",
    "\n": " ",
    "\u3000": " ",
    "e\u0301": "é",
    "²": "2",
    "\u200b": "",
    "カ": "か",
    "\r\n": ".",
}
_RULES |= {"\u1100": "g", "\u1100\u1161": "가", "\u1100\u1161\u11a8": "각", "½": "1/2"}


def make_unigram_model():
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Path("rules.tsv").open("w") as rules:
        for rule in _RULES.items():
            print(*(" ".join(f"{ord(character):X}" for character in side) for side in rule), sep="\t", file=rules)
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts(300, 1)),
            model_writer=model,
            vocab_size=500,
            hard_vocab_limit=False,
            character_coverage=0.98,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
        )
    (FIXTURES / "unigram.model").write_bytes(model.getvalue())
    write_ids("unigram.model.json", sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode, _RULES)


def make_image(path):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("+"), normalizers.Replace("\r\n", "\n")])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split(r" ?[a-z一-龥]+|\s+(?!\S)"), byte_level()])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=["<s>"], show_progress=False)
    tokenizer.train_from_iterator(texts(600, 1), trainer)
    with tempfile.TemporaryDirectory() as folder:
        ours(tokenizer, Path(folder)).save(path)
    write_ids(f"{path.name}.json", lambda text: tokenizer.encode(text).ids, ["<s>"])


if __name__ == "__main__":
    make_sentencepiece_model()
    make_unigram_model()
    if not (image := FIXTURES / f"version-{VERSION}.vocab").exists():
        make_image(image)
