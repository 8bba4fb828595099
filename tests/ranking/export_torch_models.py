"""Exports models of DeepCTR-Torch and Torch-RecHub, and two of our own, with inputs and what PyTorch computes.

    python export_torch_models.py OUT [NAME-EXPORTER ...]

It needs the packages of requirements.txt beside it. Each export is a folder with model.onnx, inputs_CASE.npz and
outputs_CASE.npz. The weights are random, and large enough that every part of a model moves its score.
"""

# ruff: noqa: E402

import os
import sys
import types
from pathlib import Path

# Importing DeepCTR-Torch asks PyPI for its newest version. Its `utils` module does nothing else.
sys.modules["deepctr_torch.utils"] = types.SimpleNamespace(check_version=lambda version: None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch
from deepctr_torch import models as deepctr
from deepctr_torch.inputs import DenseFeat, SparseFeat, VarLenSparseFeat
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models import matching, multi_task, ranking

IDS, WIDTH, HISTORY = 50, 8, 6
# Rows, and the length of a history where the model lets it vary. The export is traced with yet another pair.
CASES = {"one": (1, 3), "many": (37, 9), "short": (4, 1)}
TRACED = (5, 7)
# These exports have the traced length as a constant: in the attention layer, and after the LSTM.
FIXED_LENGTH = {("bst", False), ("next_items", True)}
FREE_AXES = {
    "history": {0: "rows", 1: "length"},
    "tags": {0: "tags"},
    "tags_weights": {0: "tags"},
    "tags_splits": {0: "splits"},
}


def deepctr_model(kind, *, linear=True, dense=True, history=False, **options):
    """DeepCTR-Torch takes all features, ids included, as the columns of one float matrix."""
    columns = [SparseFeat(name, IDS, WIDTH) for name in ("user", "item", "genre", "town")]
    if dense:
        columns.append(DenseFeat("counts", 3))
    if history:
        past = SparseFeat("hist_item", IDS, WIDTH, embedding_name="item")
        columns.append(VarLenSparseFeat(past, HISTORY, length_name="seq_length"))
        model = kind(columns, ["item"], **options)
    else:
        columns += [VarLenSparseFeat(SparseFeat(how, IDS, WIDTH), 4, how) for how in ("sum", "mean")]
        model = kind(columns, columns, **options) if linear else kind(columns, **options)

    def request(rng, rows, length):
        parts = {"counts": rng.normal(size=(rows, 3)), "seq_length": rng.integers(1, HISTORY + 1, (rows, 1))}
        matrix = [
            parts.get(name, rng.integers(0, IDS, (rows, stop - start)))
            for name, (start, stop) in model.feature_index.items()
        ]
        return {"features": np.concatenate(matrix, axis=1, dtype=np.float32)}

    return model, request


class ByName(torch.nn.Module):
    """Torch-RecHub takes a dictionary of features."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *features):
        return self.model(dict(zip(self.names, features, strict=True)))


def rechub_model(model, names, *, mode=None):
    model.mode = mode

    def request(rng, rows, length):
        lengths = rng.integers(1, length + 1, (rows, 1))
        lengths[0] = length
        history = rng.integers(1, IDS, (rows, length)) * (np.arange(length) < lengths)
        given = {"history": history, "price": rng.normal(size=rows).astype(np.float32)}
        return {name: given.get(name, rng.integers(1, IDS, rows)) for name in names}

    return ByName(model, names), request


def ids(*names):
    return [SparseFeature(name, IDS, WIDTH) for name in names]


def history(pooling="concat"):
    return [SequenceFeature("history", IDS, WIDTH, pooling, shared_with="item", padding_idx=0)]


class Bags(torch.nn.Module):
    """Each exporter has its own loop for each of EmbeddingBag's forms."""

    def __init__(self):
        super().__init__()
        self.tables = torch.nn.ModuleList(torch.nn.EmbeddingBag(IDS, WIDTH, mode=how) for how in ("sum", "mean"))
        self.closed = torch.nn.EmbeddingBag(IDS, WIDTH, mode="sum", include_last_offset=True)
        self.largest = torch.nn.EmbeddingBag(IDS, WIDTH, mode="max")

    def forward(self, tags, tags_offsets, tags_weights, tags_splits, history):
        weighted, mean = self.tables[0](tags, tags_offsets, tags_weights), self.tables[1](tags, tags_offsets)
        return torch.cat([weighted, mean, self.closed(tags, tags_splits), self.largest(history)], 1)

    @staticmethod
    def request(rng, rows, length):
        splits = np.cumsum([0, *rng.integers(0, length + 2, rows)])
        return {
            "tags": rng.integers(0, IDS, splits[-1]),
            "tags_offsets": splits[:-1],
            "tags_weights": rng.random(splits[-1], np.float32),
            "tags_splits": splits,
            "history": rng.integers(0, IDS, (rows, length)),
        }


class NextItems(torch.nn.Module):
    """A bidirectional LSTM under a causal transformer. It gives the ids of the best five items."""

    def __init__(self):
        super().__init__()
        self.items = torch.nn.Embedding(IDS, WIDTH)
        self.lstm = torch.nn.LSTM(WIDTH, WIDTH // 2, 2, batch_first=True, bidirectional=True)
        self.mix, self.norm = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.LayerNorm(WIDTH)

    def forward(self, history):
        x = self.lstm(self.items(history) * 10)[0]
        heads = self.mix(self.norm(x)).unflatten(2, (3, 2, WIDTH // 2)).permute(2, 0, 3, 1, 4)
        seen = torch.nn.functional.scaled_dot_product_attention(*heads.unbind(0), is_causal=True)
        last = torch.nn.functional.gelu(seen.transpose(1, 2).flatten(2) + x)[:, -1]
        return (last @ self.items.weight.T).topk(5).indices

    @staticmethod
    def request(rng, rows, length):
        return {"history": rng.integers(0, IDS, (rows, length))}


MLP = {"dims": [16, 8]}
SMALL = {"dnn_hidden_units": (16, 8)}
CANDIDATE = ("user", "history", "item")
MODELS = {
    "deepfm": lambda: deepctr_model(deepctr.DeepFM, dnn_use_bn=True, **SMALL),
    "xdeepfm": lambda: deepctr_model(deepctr.xDeepFM, cin_layer_size=(8, 4), **SMALL),
    "autoint": lambda: deepctr_model(deepctr.AutoInt, **SMALL),
    "dcn": lambda: deepctr_model(deepctr.DCN, **SMALL),
    "fibinet": lambda: deepctr_model(deepctr.FiBiNET, **SMALL),
    "afm": lambda: deepctr_model(deepctr.AFM, dense=False),
    "ccpm": lambda: deepctr_model(deepctr.CCPM, dense=False, conv_kernel_width=(3, 2), **SMALL),
    "pnn": lambda: deepctr_model(deepctr.PNN, linear=False, use_outter=True, **SMALL),
    "din": lambda: deepctr_model(deepctr.DIN, history=True, **SMALL),
    "dien": lambda: deepctr_model(deepctr.DIEN, history=True, **SMALL),
    "bst": lambda: rechub_model(ranking.BST(ids("user"), history(), ids("item"), MLP, nhead=2), CANDIDATE),
    "gru4rec": lambda: rechub_model(
        matching.GRU4Rec(ids("user"), history(), ids("item"), [], MLP), ("user", "history"), mode="user"
    ),
    "narm": lambda: rechub_model(matching.NARM(history()[0], 12, 0.1, 0.1), ("history",)),
    "stamp": lambda: rechub_model(matching.STAMP(history()[0], 0.1, 0.1), ("history",)),
    "comirec": lambda: rechub_model(
        matching.ComirecSA(ids("user"), history(), ids("item"), []), ("user", "history"), mode="user"
    ),
    "dssm": lambda: rechub_model(matching.DSSM(ids("user") + history("mean"), ids("item"), MLP, MLP), CANDIDATE),
    "ple": lambda: rechub_model(
        multi_task.PLE([*ids("user", "item"), DenseFeature("price")], ["classification"] * 2, 2, 2, 1, MLP, [MLP] * 2),
        ("user", "item", "price"),
    ),
    "bags": lambda: (Bags(), Bags.request),
    "next_items": lambda: (NextItems(), NextItems.request),
}
# The newer exporter takes no packed sequences, whose shapes depend on the data.
EXPORTS = [f"{name}-script" for name in MODELS] + [f"{name}-dynamo" for name in MODELS if name not in ("dien", "narm")]


def randomize(model):
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, min(0.3, tensor.shape[-1] ** -0.5) if tensor.ndim else 0.3)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.LayerNorm) and module.weight is not None:
            module.weight.data += 1


def export(name, dynamo, folder):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model, request = MODELS[name]()
    randomize(model.eval())
    example = request(rng, *TRACED)
    arguments = tuple(map(torch.from_numpy, example.values()))
    axes = {name: FREE_AXES.get(name, {0: "rows"}) for name in example}
    if dynamo:
        sizes = torch.export.ShapesCollection()
        for tensor, free in zip(arguments, axes.values(), strict=True):
            sizes[tensor] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
        options = {"dynamic_shapes": sizes.dynamic_shapes(model, arguments)}
    else:
        options = {"dynamic_axes": axes | {"score": {0: "rows"}}, "opset_version": 17}
    folder.mkdir(parents=True, exist_ok=True)
    names = {"input_names": list(example), "output_names": ["score"]}
    torch.onnx.export(model, arguments, folder / "model.onnx", dynamo=dynamo, verbose=False, **names, **options)
    for case, (rows, length) in CASES.items():
        inputs = request(rng, rows, TRACED[1] if (name, dynamo) in FIXED_LENGTH else length)
        with torch.no_grad():
            score = model(*map(torch.from_numpy, inputs.values()))
        np.savez(folder / f"inputs_{case}.npz", **inputs)
        np.savez(folder / f"outputs_{case}.npz", score=score.numpy())


def main():
    torch.set_num_threads(1)
    for label in sys.argv[2:] or EXPORTS:
        name, exporter = label.split("-")
        export(name, exporter == "dynamo", Path(sys.argv[1], label))
        print("exported", label, flush=True)


if __name__ == "__main__":
    main()
