"""Cases that are SavedModels: variables, tables, assets, feature columns and Keras layers."""

import contextlib

import keras
import numpy as np
import tensorflow as tf
from dense_ops import apply, raw, weights
from feature_ops import TEXTS, bags, example
from recording import CASES, choices, each, floats, frozen, integers, record, record_saved, saved
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1, lookup, layers = tf.compat.v1, tf.lookup, tf.keras.layers
TOWNS = ["Oslo", "Lima", "k", "k\0", "Köln"]
ASKED = [*TOWNS, "", "k\0z", "oslo", "Rome"]


@saved(word=each(ASKED), number=each([7, -1, 2**40, 0, 3], tf.int64))
def tables(module, folder):
    def table(keys, values, default):
        return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), default)

    (folder / "towns.txt").write_bytes("Oslo\t1.5\r\nKöln\t-2\nk\t3e2".encode())
    numbers, path = tf.constant([7, 2**40, -1], tf.int64), str(folder / "towns.txt")
    module.by_word = {
        "ids": table(TOWNS, [5, 4, 3, 9, 1], -1),
        "buckets": lookup.StaticVocabularyTable(lookup.KeyValueTensorInitializer(TOWNS, np.arange(5)), 3),
        "prices": lookup.StaticHashTable(lookup.TextFileInitializer(path, tf.string, 0, tf.float32, 1), 0.0),
        "lines": lookup.StaticHashTable(
            lookup.TextFileInitializer(path, tf.string, 0, tf.int64, -1, 2, value_index_offset=4), 0
        ),
        "vectors": lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 9.0]),
        "changing": lookup.experimental.MutableHashTable(tf.string, tf.int64, -1),
    }
    module.by_number = {
        "names": table(numbers, ["seven", "", "minus"], "?"),
        "large": table(np.arange(3000) * 7, np.arange(3000)[::-1], -1),
        "dense": lookup.experimental.DenseHashTable(tf.int64, tf.float32, -1.0, -8, -9, 8),
    }
    module.by_word["vectors"].insert(TOWNS, weights(5, 2))
    module.by_word["changing"].insert(["Lima"], tf.constant([12], tf.int64))
    module.by_number["dense"].insert(numbers, weights(3))
    return lambda word, number: (
        {name: table.lookup(word) for name, table in module.by_word.items()}
        | {name: table.lookup(number) for name, table in module.by_number.items()}
        | {"size": module.by_word["ids"].size()}
    )


@frozen(word=each(ASKED), in_function=False)
def frozen_tables(word):
    keys, values = tf.constant(TOWNS), tf.constant([5, 4, 3, 9, 1], tf.int64)
    old, new = (
        raw.HashTable(key_dtype=tf.string, value_dtype=tf.int64),
        raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64),
    )
    v1.add_to_collection(
        v1.GraphKeys.TABLE_INITIALIZERS, raw.InitializeTable(table_handle=old, keys=keys, values=values)
    )
    v1.add_to_collection(
        v1.GraphKeys.TABLE_INITIALIZERS, raw.InitializeTableV2(table_handle=new, keys=keys, values=-values)
    )
    return {
        "old": raw.LookupTableFind(table_handle=old, keys=word, default_value=values[0]),
        "new": raw.LookupTableFindV2(table_handle=new, keys=word, default_value=values[0]),
        "size": raw.LookupTableSize(table_handle=old),
    }


@saved(ids=integers("b", 2, high=3), bad=[{"ids": [[0, 40]]}])
def variables(module, folder):
    module.table, module.calls = tf.Variable(weights(40, 3, 4)), tf.Variable(0)
    module.others = {
        dtype: tf.Variable(tf.cast(weights(3) * 16, dtype)) for dtype in ("float64", "int8", "int64", "bool")
    } | {"text": tf.Variable(["a", "", "k\0z"])}
    module.halves = {dtype: tf.Variable(tf.cast(weights(3, 200), dtype)) for dtype in ("float16", "bfloat16")}

    def serve(ids):
        module.calls.assign_add(1)
        return (
            {name: tf.gather(variable, ids % 3) for name, variable in module.others.items()}
            | {
                name: tf.cast(tf.gather(variable, ids % 3)[..., :3], tf.float32)
                for name, variable in module.halves.items()
            }
            | {"rows": tf.gather(module.table, ids), "cells": tf.gather_nd(module.table, ids)}
            | {"shape": raw.VariableShape(input=module.table.handle)}
        )

    return serve


@saved(ids=integers("b", "t", high=20), jit_compile=True)
def jit_compiled(module, folder):
    module.items, module.reader = layers.Embedding(20, 4, "normal"), layers.GRU(4)
    module.catalogue = tf.Variable(np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32))

    def serve(ids):
        scores = tf.matmul(module.reader(module.items(ids)), module.catalogue, transpose_b=True)
        ordered, scores = tf.sort(ids[:, 0] % 3), xla.optimization_barrier(xla.sharding(scores))[0]
        scores += xla.einsum(scores, weights(30, 30), "bi,ij->bj")
        return {"scores": scores, "best": tf.math.approx_max_k(scores, 3)} | apply(
            "SegmentSumV2 SegmentProdV2 SegmentMinV2 SegmentMaxV2", scores[:, :2], ordered, 4
        )

    return serve


@saved(text=each(TEXTS), town=choices(ASKED, "b", "t"), n=integers("b", 1, low=-1, high=9), x=floats("b", 2))
def preprocessing(module, folder):
    words = ["a", "two", "words", "x y", "größe"]
    module.layers = made = {
        "town_ids": layers.StringLookup(vocabulary=TOWNS[:3], num_oov_indices=2, mask_token=""),
        "town_counts": layers.StringLookup(vocabulary=TOWNS[:3], output_mode="count"),
        "town_hashed": layers.Hashing(7, mask_value=""),
        "town_salted": layers.Hashing(7, salt=[1, 2], output_mode="multi_hot"),
        "n_ids": layers.IntegerLookup(vocabulary=[5, 0, 3], num_oov_indices=2),
        "n_names": layers.StringLookup(vocabulary=TOWNS[:3], invert=True),
        "n_hashed": layers.Hashing(5, output_mode="one_hot"),
        "x_buckets": layers.Discretization([-1, 0, 0.5]),
        "x_normal": layers.Normalization(mean=[1, -1], variance=[4, 0.25]),
        "text_ids": layers.TextVectorization(vocabulary=words, output_sequence_length=4),
        "text_weights": layers.TextVectorization(
            vocabulary=words, ngrams=2, output_mode="tf_idf", idf_weights=[1.0, 2, 3, 4, 5]
        ),
    }
    module.cross, module.encode = layers.HashedCrossing(11), layers.CategoryEncoding(7, "multi_hot")

    def serve(**inputs):
        ragged = made["town_ids"](bags(inputs["town"], ""))
        return {name: layer(inputs[name.split("_")[0]]) for name, layer in made.items()} | {
            "cross": module.cross((inputs["town"][:, 0], inputs["n"][:, 0])),
            "ragged": ragged,
            "encoded": module.encode(ragged),
        }

    return serve


def _keras_model(library):
    ids, x = library.Input([None], dtype="int64", name="ids"), library.Input([3], name="x")
    kinds = library.layers
    steps = kinds.Embedding(20, 4, library.initializers.RandomNormal(0, 1, 0), mask_zero=True)(ids)
    read = kinds.Bidirectional(kinds.LSTM(2, return_sequences=True))(steps)
    attended = kinds.LayerNormalization()(kinds.MultiHeadAttention(2, 2)(read, read, use_causal_mask=True))
    dense = kinds.Dropout(0.5)(kinds.BatchNormalization()(kinds.Dense(3, "gelu")(x)))
    score = kinds.Dense(1, "sigmoid", name="score")(kinds.Concatenate()([kinds.GRU(3)(attended), dense]))
    return library.Model({"ids": ids, "x": x}, {"score": score})


def keras_3(folder):
    keras.utils.set_random_seed(0)
    _keras_model(keras).export(str(folder / "saved_model"), verbose=False)
    record_saved(folder, {"ids": integers("b", "t", high=5), "x": floats("b", 3)})


def frozen_keras(folder):
    """Freezing also lowers a function's loops and branches to Switch and Merge."""
    inputs = {"ids": integers("b", "t", high=5)}
    model = tf.keras.Sequential([layers.Embedding(5, 3, "normal", mask_zero=True), layers.LSTM(2)])

    @tf.function
    def serve(ids):
        state = model(ids)
        return tf.switch_case(tf.shape(ids)[0], [lambda: state, lambda: -state, lambda: 9 * state])

    function = convert_variables_to_constants_v2(serve.get_concrete_function(inputs["ids"].spec("ids")))
    (folder / "model.pb").write_bytes(function.graph.as_graph_def().SerializeToString(deterministic=True))
    record(folder, inputs, lambda x: {"Identity": function(tf.constant(x["ids"]))[0].numpy()})


def _session_model(folder, inputs, build, bad=()):
    """As TF1 exported: a flat graph with a saver, and a main op that fills the tables."""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        fed = {name: v1.placeholder(x.dtype, x.spec().shape, name) for name, x in inputs.items()}
        with contextlib.chdir(folder):  # so that the graph records no path of this machine
            outputs = build(**fed)
            session.run([v1.global_variables_initializer(), v1.tables_initializer()])
            v1.saved_model.simple_save(session, "saved_model", fed, outputs, v1.tables_initializer())
        record(folder, inputs, lambda x: session.run(outputs, {fed[name]: x[name] for name in x}), bad)


def feature_columns_v1(folder):
    def build(examples):
        fc = tf.feature_column
        (folder / "towns.txt").write_text("Oslo\nLima\n")
        town = fc.categorical_column_with_vocabulary_file("town", "towns.txt", 2, num_oov_buckets=2)
        tags, item = (
            fc.categorical_column_with_hash_bucket("tags", 9),
            fc.categorical_column_with_identity("item", 7, 0),
        )
        price = fc.numeric_column("price", default_value=0.5)
        band = fc.bucketized_column(price, [0, 1])
        weighted = fc.weighted_categorical_column(item, "amounts")
        deep = [
            price,
            fc.indicator_column(band),
            fc.embedding_column(town, 3),
            fc.embedding_column(weighted, 2, "sqrtn"),
        ]
        wide = [tags, fc.crossed_column(["tags", band], 11)]
        features = tf.io.parse_example(examples, fc.make_parse_example_spec(deep + wide))
        with v1.variable_scope("parts", partitioner=v1.fixed_size_partitioner(2), use_resource=False):
            inputs = v1.feature_column.input_layer(features, deep)
            crossed = v1.feature_column.input_layer(features, [fc.embedding_column(column, 2) for column in wide])
        columns = v1.get_variable("columns", [9, 4], partitioner=v1.fixed_size_partitioner(3, axis=1))
        return {"deep": inputs @ tf.convert_to_tensor(columns), "wide": crossed}

    rows = [
        example(town=[b"Lima"], tags=[b"a", b"b"], item=[3, 99], amounts=[0.5, 2.0], price=[1.0]),
        b"",
        example(town=[b"Rome", b"Oslo"], tags=[b""], item=[6], amounts=[-1.0], price=[-3.0]),
    ]
    _session_model(folder, {"examples": each(rows)}, build, [{"examples": [example(price=[b"1"])]}])


def oldest_ops(folder):
    def build(word):
        (folder / "towns.txt").write_text("Oslo\nLima\n")
        path, table = tf.constant("towns.txt"), raw.HashTable(key_dtype=tf.string, value_dtype=tf.int64)
        v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, path)
        fill = raw.InitializeTableFromTextFile(table_handle=table, filename=path, key_index=-2, value_index=-1)
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, fill)
        scale = raw.Variable(shape=[], dtype=tf.int64)
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, raw.Assign(ref=scale, value=np.int64(3)))
        ids = raw.LookupTableFind(table_handle=table, keys=word, default_value=np.int64(-1))
        total = raw.AccumulateNV2(inputs=[ids, ids * raw.RefIdentity(input=scale)], shape=[None])
        return {"ids": v1.Print(ids, [], first_n=0), "total": total}

    _session_model(folder, {"word": each(ASKED)}, build)


def dropout_left_in(folder):
    """As TF1 models were written: a rate and a switch that only training feeds, and so are not in the signature."""

    def build(x):
        keep, training = v1.placeholder_with_default(1.0, []), v1.placeholder_with_default(False, [])
        return {
            "kept": v1.nn.dropout(x, keep_prob=keep),
            "older": x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x), 0.0, keep)),
            "switched": tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x),
        }

    _session_model(folder, {"x": floats("b", 3)}, build)


def restored_otherwise(folder):
    """A sharded variable is saved as one, and the restore op misses the variables of a Keras 3 layer in a module."""
    module, ids = tf.Module(), integers("b", "t", high=5)
    module.table = ShardedVariable([tf.Variable(weights(3, 2)), tf.Variable(weights(2, 2) + 1)])
    module.layers = [
        keras.layers.Dense(2, kernel_initializer=keras.initializers.RandomNormal(0, 1, seed), name="twin")
        for seed in (1, 2)
    ]
    for layer in module.layers:
        layer.build((None, 2))

    @tf.function(input_signature=[ids.spec("ids")])
    def serve(ids):
        return {"y": module.layers[0](module.layers[1](tf.nn.embedding_lookup(module.table, ids)))}

    tf.saved_model.save(module, str(folder / "saved_model"), serve)
    record_saved(folder, {"ids": ids})


@saved(x=floats("t", 4))
def batch_function(module, folder):
    module.matrix = tf.Variable(weights(4, 2))
    return lambda x: {"y": tf.nondifferentiable_batch_function(1, 8, 10)(lambda rows: rows @ module.matrix)(x)}


def signatures(folder):
    """Sparse and ragged arguments, an input with a default, and one signature that trains."""
    module = tf.Module()
    module.table = tf.Variable(weights(6, 2))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "ids")])
    def rows(ids):
        return {"rows": tf.gather(module.table, ids)}

    @tf.function(input_signature=[tf.SparseTensorSpec([None, None], tf.int64)])
    def pooled(ids):
        return {"pooled": tf.nn.safe_embedding_lookup_sparse(module.table, ids, combiner="mean")}

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32, "rate")])
    def train(rate):
        return {"table": module.table.assign_sub(rate * module.table)}

    tf.saved_model.save(
        module, str(folder / "saved_model"), {"serving_default": rows, "pooled": pooled, "train": train}
    )
    np.save(folder / "table.npy", module.table.numpy())
    record_saved(folder, {"ids": integers("b", high=6)})


def sparse_signature_v1(folder):
    with tf.Graph().as_default(), v1.Session() as session:
        ids, scale = v1.sparse_placeholder(tf.int64, [None, None], "ids"), v1.placeholder_with_default(2.0, [], "scale")
        pooled = tf.nn.safe_embedding_lookup_sparse(tf.constant(weights(6, 2)), ids, combiner="mean") * scale
        v1.saved_model.simple_save(
            session, str(folder / "saved_model"), {"ids": ids, "scale": scale}, {"pooled": pooled}
        )


for case in (
    keras_3,
    frozen_keras,
    feature_columns_v1,
    oldest_ops,
    dropout_left_in,
    restored_otherwise,
    signatures,
    sparse_signature_v1,
):
    CASES[case.__name__] = case
