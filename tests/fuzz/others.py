"""Bundles as Python reads and runs them, and importance matrices. The native target `bundle` fuzzes their plans."""

import struct
from contextlib import suppress

import numpy as np

import woodstar
from tests.bundle.forging import forged
from tests.bundle.make_fixtures import language_model, ranking_model
from tests.fuzz import gguf_files
from tests.fuzz.mutation import edited
from woodstar.formats.bundle import Bundle, bundle_kind, write_bundle
from woodstar.formats.imatrix import read_imatrix
from woodstar.llm.inspection import inspect_model

_EDITED_BYTES = 256  # of a bundle: its header and its table of sections
_bundles = {}


def seeds(folder):
    yield {"imatrix": {"blk.0.attn_q.weight": [0.5, 2.0], "output.weight": [1.0]}}
    yield {"gguf": [{"keys": {"general.type": "imatrix"}, "tensors": {"a.in_sum2": [0, 2, 32], "a.counts": [0, 2, 1]}}]}
    for kind, make in ("ranking", ranking_model), ("language", language_model):
        woodstar.compile(make(folder), output=folder / kind)
        _bundles[kind] = bundle = Bundle.open(folder / kind)
        with bundle.reading() as record:
            yield {kind: {"record": record, "extents": list(map(list, bundle.extents())), "resident": bundle.resident}}


def write(tree, edits, folder):
    [(kind, content)] = tree.items()
    if kind == "gguf":
        gguf_files.write(content, edits, folder)
    elif kind == "imatrix":
        entries = [
            struct.pack(f"<I{len(name)}sII{len(values)}f", len(name), name.encode(), 1, len(values), *values)
            for name, values in content.items()
        ]
        (folder / kind).write_bytes(*edited([struct.pack("<I", len(entries)) + b"".join(entries)], edits))
    else:
        old, path = _bundles[kind], folder / kind
        sections = {name: x.tobytes() for name, x in old.sections.items() if name not in ("plan", "weights", "record")}
        body = [(0, old.file.read(old.body_start, old.body_size))]
        write_bundle(path, bundle_kind(old.path), plan=old.plan(), sections=sections, body=body, **content)
        if edits:
            data = path.read_bytes()
            path.write_bytes(forged(data, None, 0, *edited([data[:_EDITED_BYTES]], edits)))


def read(folder):
    path = min(folder.iterdir())
    if path.name == "ranking":
        with woodstar.Program(path, threads=1) as program:
            program.run({"ids": np.array([[1, 2]])})
    elif path.name == "language":
        with suppress(woodstar.WoodstarError):
            inspect_model(str(path), quant="auto", context=None, kv_type="f16").totals_by_type()
        with woodstar.LLM(path, threads=1) as llm:
            llm.generate([1, 2], max_tokens=2, seed=0)
            llm.chat([{"role": "user", "content": "a"}], max_tokens=1, seed=0)
    else:
        read_imatrix(path)
