"""Inputs that our own writers make. Each target's C file says what follows the file in an input.

A function takes a folder to work in, and yields inputs. With `few`, it makes only enough for a short run.
"""

import tarfile

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

import woodstar
from tests.bundle.make_fixtures import FIXTURES, REQUEST
from tests.families.cases import PHI3_LONG
from tests.ranking.cases import load_npz
from tests.runtime.replay import numbers, tensors
from tests.saved_models.graphs import ARCHIVE, golden_cases, model_in
from tests.tiny_models import tiny_model
from tests.vocab import samples

LARGEST = 500_000
_SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
_LANGUAGE_MODELS = [
    ("qwen3_5", "q8_0", {"num_hidden_layers": 2, "linear_num_key_heads": 1, "linear_num_value_heads": 2}),
    ("phi3", "f16", PHI3_LONG | {"num_hidden_layers": 1, "original_max_position_embeddings": 3}),
    ("gemma4", "q4_1", {"sliding_window": 3}),
    ("gpt_oss", "q5_0", {"num_hidden_layers": 1, "intermediate_size": 32}),
    ("deepseek_v3", "q8_0", {"num_key_value_heads": 2, "q_lora_rank": 32, "kv_lora_rank": 32, "v_head_dim": 16}),
    ("lfm2", "f32", {}),
]
# Those whose strings are parsed, the first of them as tf.Examples.
_READERS = "examples sequence_examples text_as_numbers older_examples csv_records splitting strings".split()  # noqa: SIM905
_READERS += "replacements hashes crosses frozen_tables".split()  # noqa: SIM905
_PAGES, _CHATS, _Q8_KV = 1, 2, 16


def _compiled(model, folder):
    woodstar.compile(model, output=folder / "model.wsb")
    return folder / "model.wsb"


def _with_request(bundle, inputs):
    """The bundle's bytes with a request's after them, and the request's strings."""
    with woodstar.Program(bundle, threads=1) as program:
        signature = program.signatures.get("serving_default") or next(iter(program.signatures.values()))
    arrays = [inputs.get(spec.name) for spec in signature.inputs]
    arrays = [x if x is None or x.dtype != np.float16 else x.astype(np.float32) for x in arrays]
    request = b"".join(numbers(-1) if x is None else tensors([x])[8:] for x in arrays)
    strings = [string for x in arrays if x is not None and x.dtype == object for string in x.flat]
    return bundle.read_bytes() + request, strings


def _golden(folder, names):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, [x for x in archive if x.name.split("/")[0] in names], filter="data")
    for name in names:
        largest = max((folder / name).glob("inputs_*.npz"), key=lambda path: path.stat().st_size)
        yield _with_request(_compiled(model_in(folder / name), folder), load_npz(largest))


def bundle(folder, few):
    fixture = (FIXTURES / "language-1.wsb").read_bytes()
    yield from (fixture + bytes([flags, 2]) for flags in (_PAGES, _CHATS))
    yield _with_request(FIXTURES / "ranking-1.wsb", REQUEST)[0]
    for family, quant, changes in _LANGUAGE_MODELS[: 1 if few else None]:
        model = tiny_model(family, **_SMALL | changes).write_gguf(folder / f"{family}.gguf", quant)
        data = _compiled(model, folder).read_bytes()
        yield from (data + bytes(asked) for asked in ([0, 3], [_PAGES | _Q8_KV, 34]))
    names = ["embedding_bags", "ordering"] if few else golden_cases()
    yield from (data for data, _ in _golden(folder, names) if len(data) <= LARGEST)


def request(folder, few):
    """It leaves the models in the folder."""
    for number, (data, strings) in enumerate(_golden(folder, _READERS[: 3 if few else None])):
        (folder / str(number)).write_bytes(data)
        yield from (bytes([number, place]) + string for place, string in enumerate(strings[:256]))


def _tokenizers():
    for kind, make in samples.KINDS.items():
        tokenizer = make()
        strips = AddedToken("<a>", lstrip=True, rstrip=True, special=True)
        tokenizer.add_tokens([strips, AddedToken("1", single_word=True)])
        if kind == "unigram":
            tokenizer.normalizer = normalizers.Sequence([samples.character_map(), normalizers.Strip()])
        yield tokenizer
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "the": 1, "é": 2}, "?"))
    steps = [normalizers.NFKC(), normalizers.Replace(Regex(r"\s{2,}|a+i"), "猫"), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), pre_tokenizers.Metaspace()])
    yield tokenizer


def vocab_image(folder, few):
    fixtures = [samples.built(path) for path in sorted((FIXTURES.parents[1] / "vocab/fixtures").glob("*.model"))]
    (folder / "list.tsv").write_text("0\t<unk>\t0\n1\tthe\t-1\n2\tt\t-2\n3\th\t-2\n4\t猫\t-3\n")
    vocabs = [*fixtures, woodstar.Vocab.load(FIXTURES / "language-1.wsb"), samples.built(folder / "list.tsv")]
    vocabs += [] if few else [samples.ours(tokenizer, folder) for tokenizer in _tokenizers()]
    text = b"The rain's 456 camelCase...\n\n  it " + bytes(range(128, 160))
    for vocab in vocabs:
        vocab.save(folder / "seed.vocab")
        image = (folder / "seed.vocab").read_bytes()
        yield from (image + bytes(asked) + text for asked in ([3, 0], [7, 90], [32, 60], [32 + 24, 0]))
    vocabs[-1 if few else 3].save(folder / "seed.vocab.lz4")
    yield (folder / "seed.vocab.lz4").read_bytes()
