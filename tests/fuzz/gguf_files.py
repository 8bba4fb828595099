"""GGUF files, whole and split, through to a model's tensors and a vocabulary that encodes."""

import numpy as np
from gguf import PoolingType

from tests.encoders.cases import CASES as ENCODERS
from tests.families.cases import FOLDER_CASES, MODEL_CASES, case_model
from tests.fuzz.mutation import edited
from tests.fuzz.targets import read_ends, write_sparse
from tests.tiny_models import K_SIZES, tiny_model
from woodstar import Vocab
from woodstar.convert import open_model
from woodstar.convert.encoders import EncoderCheckpoint
from woodstar.families import describe
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.gguf import TYPES, read_gguf, split_parts
from woodstar.formats.gguf_writer import GgufLayout
from woodstar.llm import chat_files
from woodstar.llm.defaults import read_defaults
from woodstar.vocab.importers import build_image

_NUMBERS = {block_type: number for number, block_type in TYPES.items()}
_ONES = np.ones(64, np.float32).tobytes()
_PIECES = ["<unk>", "<s>", "</s>", "▁", "t", "h", "e", "▁t", "he", "▁the", "<0xE7>", "<|x|>"]


def seeds(folder):
    model = tiny_model("mixtral").write_gguf(folder / "m.gguf", "q4_0")
    yield _model(model)
    yield _vocabulary(model)
    for kind in "llama", "t5", "gemma4":
        keys = {"model": kind, "tokens": _PIECES, "token_type": [2, 3, 3, *[1] * 7, 6, 4], "merges": ["▁ t", "h e"]}
        keys |= {"scores": [-0.5 * n for n in range(12)], "add_space_prefix": True, "eos_token_id": 2}
        yield [{"keys": {f"tokenizer.ggml.{key}": value for key, value in keys.items()}, "tensors": {}}]
    for name, unused in ("bert", ("cls",)), ("bert_reranker", ()):
        yield _model(encoder := ENCODERS[name].write_gguf(folder / "m.gguf", PoolingType.MEAN, drop=unused))
    yield _vocabulary(encoder)
    keys = {"split.count": 2, "split.tensors.count": len(_model(model := tiny_model().write_gguf(model))[0]["tensors"])}
    [whole], tensors = _model(model), list(_model(model)[0]["tensors"].items())
    yield [{"keys": (whole["keys"], {})[n] | keys | {"split.no": n}, "tensors": dict(tensors[n::2])} for n in range(2)]
    yield _model(tiny_model(**K_SIZES, num_hidden_layers=1).write_gguf(model, "q4_k"))
    for name in MODEL_CASES:
        if name not in FOLDER_CASES:
            yield _model(case_model(name).write_gguf(model))


def _model(path):
    """A star stands for the architecture, so that a key of one family can be grafted onto another."""
    checkpoint = read_gguf(path)
    prefix = f"{checkpoint.metadata['general.architecture']}."
    keys = {key.replace(prefix, "*.", key.startswith(prefix)): x for key, x in _keys(checkpoint, False).items()}
    return [{"keys": keys, "tensors": {name: [_NUMBERS[x.type], *x.shape] for name, x in checkpoint.tensors.items()}}]


def _vocabulary(path):
    return [{"keys": _keys(read_gguf(path), True), "tensors": {}}]


def _keys(checkpoint, of_tokenizer):
    keys = {key: x for key, x in checkpoint.metadata.items() if key.startswith("tokenizer.") == of_tokenizer}
    return {key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in keys.items()}


def write(tree, edits, folder):
    layouts = [_layout(**part) for part in tree]
    headers = edited([layout.header for layout in layouts], edits)
    paths = split_parts(folder / f"m-00001-of-{len(tree):05}.gguf")
    for path, header, layout in zip(paths, headers, layouts, strict=True):
        # The values of RoPE's divisors are checked, and other tensors may be zeros.
        ones = [(at - len(layout.header), _ONES) for name, at in layout.offsets.items() if name.startswith("rope_")]
        write_sparse(path, header, len(header) + layout.size - len(layout.header), ones)


def _layout(keys, tensors):
    metadata = {key.replace("*", str(keys.get("general.architecture"))): value for key, value in keys.items()}
    shaped = {name: Tensor(tuple(shape), TYPES[number], None) for name, (number, *shape) in tensors.items()}
    return GgufLayout(Checkpoint(None, metadata, shaped))


def read(folder):
    path = min(folder.iterdir())
    stored = read_gguf(path)
    if stored.tensors:
        checkpoint = open_model(path, ("original", "q4_k_m")[len(stored.metadata) % 2])
        if not isinstance(checkpoint, EncoderCheckpoint):
            describe(checkpoint)
            read_defaults(checkpoint)
        read_ends(checkpoint.tensors)
    else:
        chat_files.read_file(path)
        vocab = Vocab(np.frombuffer(build_image(path), np.uint8))
        vocab.decode(vocab.encode("the <s>inn 猫 12\n", add_special=True, parse_special=True))
