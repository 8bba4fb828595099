"""Hugging Face folders: safetensors files, their index, config.json and an encoder's modules."""

import json
from math import prod

from tests.encoders.cases import CASES as ENCODERS
from tests.families.cases import MODEL_CASES, case_model
from tests.fuzz.mutation import edited
from tests.fuzz.targets import read_ends, write_sparse
from tests.tiny_models import tiny_model
from woodstar.convert import open_model
from woodstar.convert.encoders import EncoderCheckpoint
from woodstar.families import describe
from woodstar.formats.inside import is_inner_name
from woodstar.llm.defaults import read_defaults
from woodstar.store import resolve

_VALUE_BYTES = {"F32": 4, "U8": 1}


def seeds(folder):
    yield _tree(tiny_model(num_hidden_layers=1).write_folder(folder / "sharded", "bf16", shards=2), offsets=True)
    yield _tree(ENCODERS["roberta"].write(folder / "modules"))
    yield _tree(tiny_model("qwen3_moe").write_folder(folder / "fused", "f16", fused_experts=True))
    for name, case in ENCODERS.items():
        yield _tree(case.write(folder / f"encoder-{name}"))
    for name in MODEL_CASES:
        yield _tree(case_model(name).write_folder(folder / name))


def _tree(folder, offsets=False):
    """Without their offsets, tensors lie one after another whatever their shapes become."""
    tree = {"json": {}, "headers": {}}
    for path in sorted(folder.rglob("*.*")):
        name, data = str(path.relative_to(folder)), path.read_bytes()
        if path.suffix == ".safetensors":
            tree["headers"][name] = header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            for entry in () if offsets else header.values():
                entry.pop("data_offsets", None)
        elif not name.startswith("tokenizer"):
            tree["json"][name] = json.loads(data)
    return tree


def write(tree, edits, folder):
    files = {name: (json.dumps(value).encode(), 0) for name, value in tree["json"].items()}
    files |= {name: _safetensors(header) for name, header in tree["headers"].items()}
    for (name, (_, size)), start in zip(files.items(), edited([x for x, _ in files.values()], edits), strict=True):
        assert is_inner_name(name)
        (folder / name).parent.mkdir(exist_ok=True)
        write_sparse(folder / name, start, len(start) + size)


def _safetensors(header):
    placed, end = {}, 0
    for name, entry in header.items():
        match entry:
            case {"dtype": str(dtype), "shape": list(shape)} if all(type(size) is int for size in shape):
                offsets = [end, end := end + prod(shape) * _VALUE_BYTES.get(dtype, 2)]
                entry = {"data_offsets": offsets} | entry
        placed[name] = entry
    text = json.dumps(placed).encode()
    return len(text).to_bytes(8, "little") + text, max(end, 0)


def read(folder):
    checkpoint = open_model(resolve(folder).path, "auto")
    if not isinstance(checkpoint, EncoderCheckpoint):
        describe(checkpoint)
        read_defaults(checkpoint)
    read_ends(checkpoint.tensors)
