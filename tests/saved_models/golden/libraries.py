"""Exports models of DeepCTR and Keras, with requests and what TensorFlow answers.

    python libraries.py OUT [NAME ...]

It needs the packages of requirements.txt beside it. OUT/NAME has a SavedModel, which the name NAME-tf2onnx then
converts. The weights are random, and large enough that every part of a model moves its score.
"""

# ruff: noqa: E402

import os
import shutil
import sys
import types
from pathlib import Path

# Importing DeepCTR asks PyPI for its newest version. Its `utils` module does nothing else.
sys.modules["deepctr.utils"] = types.SimpleNamespace(check_version=lambda version: None)
os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3", "ORT_DISABLE_TELEMETRY": "1"}

import keras
import numpy as np
import tensorflow as tf
import tf2onnx.convert
from deepctr import models as deepctr
from deepctr.feature_column import DenseFeat, SparseFeat, VarLenSparseFeat
from recording import choices, floats, integers, record_saved
from tensorflow.python.ops import array_ops, control_flow_ops
from tensorflow.python.util import nest

# DeepCTR's recurrent layer looks for these where TensorFlow used to keep them.
nest.is_sequence = nest.is_nested
vars(array_ops).update(stack=tf.stack, unstack=tf.unstack)
vars(control_flow_ops).update(Assert=tf.Assert, cond=tf.compat.v1.cond, while_loop=tf.compat.v1.while_loop)

IDS, WIDTH, HISTORY = 50, 8, 6
SIZES = {"one": {"b": 1, "t": 3}, "many": {"b": 37, "t": 9}, "short": {"b": 4, "t": 1}, "none": {"b": 0, "t": 2}}
WORDS = ["", "0", "Oslo", "Lima", "Köln", "k\0z", "a town with a long name"]


def randomize(model):
    """Returns the assignments, which a session must still run."""
    rng, assignments = np.random.default_rng(0), []
    for weight in model.weights:
        name, shape = getattr(weight, "path", weight.name), tuple(weight.shape)
        if "variance" in name or "gamma" in name:
            assignments.append(weight.assign(rng.uniform(0.5, 1.5, shape)))
        elif tf.as_dtype(weight.dtype).is_floating:
            fan_in = np.prod(shape[:-1]) if "embedding" not in name else 1
            assignments.append(weight.assign(rng.normal(0, min(0.3, fan_in**-0.5), shape)))
    return assignments


def deepctr_model(kind, *, linear=True, dense=True, hashed=False, lists=(), **options):
    """`lists` are the features with earlier items. A model without them gets three bags, one of them weighted."""

    def export(path):
        columns = [SparseFeat(name, IDS, WIDTH) for name in ("user", "item", "genre")]
        columns.append(SparseFeat("town", IDS, WIDTH, use_hash=hashed, dtype="string" if hashed else "int32"))
        columns += [DenseFeat("counts", 3)] * dense
        for name in lists:
            length = "seq_length" if name.startswith("hist") else None
            past = SparseFeat(name, IDS, WIDTH, embedding_name="item")
            columns.append(VarLenSparseFeat(past, HISTORY, length_name=length))
        for how in () if lists else ("sum", "mean", "max"):
            weight, length = ("amounts", None) if how == "sum" else (None, "max_length" if how == "max" else None)
            columns.append(VarLenSparseFeat(SparseFeat(how, IDS, WIDTH), HISTORY, how, length, weight))
        arguments = [columns, ["item"]] if lists else [columns] * (1 + linear)
        model = kind(*arguments, **options)
        assignments, inputs = randomize(model), dict(zip(model.input_names, model.inputs, strict=True))
        if tf.executing_eagerly():
            tf.saved_model.save(model, str(path))
        else:
            with tf.compat.v1.Session() as session:
                session.run(tf.compat.v1.global_variables_initializer())
                session.run(assignments)
                tf.compat.v1.saved_model.simple_save(session, str(path), inputs, {"score": model.output})
        return {name: request_for(x) for name, x in inputs.items()}

    def request_for(x):
        shape = "b", *x.shape[1:]
        if x.dtype == tf.string:
            return choices(WORDS, *shape)
        if x.name.endswith("length"):
            return integers(*shape, low=1, high=3 if x.name == "sess_length" else HISTORY + 1, dtype=x.dtype)
        return floats(*shape) if x.dtype.is_floating else integers(*shape, high=IDS, dtype=x.dtype)

    return export


def in_tf1(export):
    def export_graph(path):
        tf.compat.v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default():
                return export(path)
        finally:
            tf.compat.v1.enable_control_flow_v2()

    return export_graph


def keras_model(build, library=keras):
    """`build` gets a history of any length, padded with 0, and a candidate, both embedded."""

    def export(path):
        shapes = {"history": [None], "item": []}
        inputs = {name: library.Input(shape, dtype="int32", name=name) for name, shape in shapes.items()}
        table = library.layers.Embedding(IDS, WIDTH, mask_zero=True)
        model = library.Model(inputs, build(library.layers, *map(table, inputs.values())))
        randomize(model)
        model.export(str(path))
        return {"history": integers("b", "t", high=8, dtype=tf.int32), "item": integers("b", high=IDS, dtype=tf.int32)}

    return export


def gru4rec(layers, history, item):
    state = layers.GRU(WIDTH)(layers.LSTM(12, return_sequences=True)(history))
    return {"score": layers.Dot(-1)([state, item])}


def sasrec(layers, x, item):
    for _ in range(2):
        normed = layers.LayerNormalization()(x)
        x = layers.Add()([x, layers.MultiHeadAttention(2, 4, dropout=0.1)(normed, normed, use_causal_mask=True)])
        x = layers.Add()([x, layers.Dense(WIDTH)(layers.Dense(16, "relu")(layers.RMSNormalization()(x)))])
    return {"score": keras.ops.sigmoid(keras.ops.sum(x[:, -1] * item, -1))}


def two_towers(layers, history, item):
    """A convolution reads the history, and the best five of a catalogue are retrieved."""
    read = layers.GlobalMaxPooling1D()(layers.Conv1D(12, 3, padding="causal", activation="swish")(history * 1.0))
    user = layers.UnitNormalization()(layers.Dense(WIDTH)(layers.Concatenate()([read, item])))
    scores, best = keras.ops.top_k(layers.Dense(300, use_bias=False)(user), 5)
    return {"scores": scores, "best": best}


MODELS = {
    "deepfm": deepctr_model(deepctr.DeepFM, hashed=True, dnn_use_bn=True, dnn_dropout=0.2),
    "xdeepfm": deepctr_model(deepctr.xDeepFM, cin_layer_size=(8, 8)),
    "dcn_mix": deepctr_model(deepctr.DCNMix),
    "autoint": deepctr_model(deepctr.AutoInt),
    "fibinet": deepctr_model(deepctr.FiBiNET),
    "afm": deepctr_model(deepctr.AFM, dense=False),
    "ccpm": deepctr_model(deepctr.CCPM, dense=False, conv_kernel_width=(3, 2)),
    "fgcnn": deepctr_model(
        deepctr.FGCNN, conv_kernel_width=(3, 2), conv_filters=(2, 2), new_maps=(2, 2), pooling_width=(2, 2)
    ),
    "ple": deepctr_model(deepctr.PLE, linear=False),
    "dien": in_tf1(deepctr_model(deepctr.DIEN, lists=["hist_item"], gru_type="AUGRU")),
    "bst": deepctr_model(deepctr.BST, lists=["hist_item"], att_head_num=2),
    "dsin": deepctr_model(deepctr.DSIN, lists=["sess_0_item", "sess_1_item"], sess_max_count=2, bias_encoding=True),
    "gru4rec": keras_model(gru4rec),
    "gru4rec_keras2": keras_model(gru4rec, tf.keras),
    "sasrec": keras_model(sasrec),
    "two_towers": keras_model(two_towers),
}


def export(name, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tf.keras.backend.clear_session()
    record_saved(folder, MODELS[name](folder / "saved_model"), sizes=SIZES)


def convert(source, folder):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("saved_model"), dirs_exist_ok=True)
    sys.argv[1:] = ["--saved-model", str(source / "saved_model"), "--output", str(folder / "model.onnx"), "--opset=17"]
    tf2onnx.convert.main()


def main():
    out, names = Path(sys.argv[1]), sys.argv[2:] or MODELS
    tf.get_logger().setLevel("ERROR")
    # DIEN's TF1 graph leaves settings behind that break Keras 2's LSTM, so it is the last export. Conversions follow.
    for name in sorted(names, key=lambda name: (name not in MODELS, name == "dien")):
        if name in MODELS:
            export(name, out / name)
        else:
            convert(out / name.removesuffix("-tf2onnx"), out / name)
        print("exported", name, flush=True)


if __name__ == "__main__":
    main()
