"""Cases for sparse and ragged tensors, strings, crosses and tf.Example."""

import numpy as np
import tensorflow as tf
from dense_ops import ODD, apply, named, raw, weights
from recording import choices, each, floats, frozen, integers

WORDS = ["", "a", "bb", "a\0", "ü"]
TEXTS = ["a,b,,c", "", " ", ",", "  Two  Words\t\n", "k\0z", "Größe, 猫!", "a--b---c", "x y z "]


def parts(x):
    return x.indices, x.values, x.dense_shape


def bags(x, padding):
    return tf.ragged.boolean_mask(x, tf.not_equal(x, padding))


@frozen(x=floats("b", "t", 2), ids=integers("b", "t", low=-3, high=4))
def sparse_tensors(x, ids):
    cube, flat = tf.sparse.from_dense(tf.nn.relu(x)), tf.sparse.from_dense(tf.nn.relu(ids))
    matrix = tf.cast(flat, tf.float32)
    return (
        apply("SparseDenseCwiseMul SparseDenseCwiseDiv SparseDenseCwiseAdd", *parts(cube), [2.0, -3.0])
        | apply("SparseReduceSum SparseReduceMax", *parts(cube), [1])
        | named("kept", apply("SparseReduceSum", *parts(cube), [0, -1], keep_dims=True))
        | {
            "reshape": tf.sparse.reshape(cube, [-1, 2]),
            "filled": raw.SparseFillEmptyRows(
                indices=flat.indices, values=flat.values, dense_shape=flat.dense_shape + 2, default_value=9
            ),
        }
        | {"dense": tf.sparse.to_dense(cube, -1), "transposed": tf.sparse.transpose(cube, [2, 0, 1])}
        | {"concat": tf.sparse.concat(1, [cube, cube]), "slice": tf.sparse.slice(cube, [0, 1, 0], [3, 2, 9])}
        | {"sum": tf.sparse.add(cube, tf.sparse.from_dense(tf.minimum(x[:, ::-1], 0)), 0.5)}
        | {"with_dense": tf.sparse.add(cube, x), "softmax": tf.sparse.softmax(matrix)}
        | {"product": tf.sparse.sparse_dense_matmul(matrix, x[..., 0], adjoint_a=True)}
        | {
            "bins": raw.SparseBincount(
                indices=flat.indices, values=flat.values, dense_shape=flat.dense_shape, size=3, weights=matrix.values
            )
        }
        | {"pieces": tf.sparse.split(sp_input=cube, num_split=2, axis=1), "indicator": tf.sparse.to_indicator(flat, 4)}
    )


@frozen(ids=integers("b", "t", low=-4, high=6), amounts=floats("b", "t", low=-0.5), bad=[{"ids": [[1, 6, 1]]}])
def embedding_bags(ids, amounts):
    """Ids below -1 are absent, -1 is pruned, and so are some weights."""
    where = tf.where(ids > -2)
    sparse = tf.SparseTensor(where, tf.gather_nd(ids, where), tf.shape(ids, tf.int64))
    weighted, table = sparse.with_values(tf.gather_nd(amounts, where)), tf.constant(weights(6, 3))
    lookup = tf.nn.safe_embedding_lookup_sparse
    return (
        {how: lookup(table, sparse, combiner=how) for how in ("sum", "mean", "sqrtn")}
        | {f"weighted_{how}": lookup(table, sparse, weighted, how) for how in ("sum", "mean", "sqrtn")}
        | {"shards": lookup([table[:3], table[3:]], sparse, default_id=2, max_norm=0.3)}
    )


@frozen(ids=integers("t", 4, low=-2, high=6))
def ragged_embedding_bags(ids):
    return {"pooled": tf.nn.safe_embedding_lookup_sparse(weights(6, 3), bags(ids, -2))}


@frozen(ids=integers("b", "t", high=3), x=floats("b", "t", 2))
def ragged_tensors(ids, x):
    lists, vectors = bags(ids, 0), tf.ragged.boolean_mask(x, ids > 0)
    nested, rows = tf.ragged.boolean_mask(x, x > 0), tf.range(tf.shape(ids)[0])[::-1]
    by_ids = tf.RaggedTensor.from_value_rowids(lists.values, lists.value_rowids(), lists.nrows())
    return (
        {"sparse": lists.to_sparse(), "inner": vectors.to_sparse(), "nested": nested.to_sparse()}
        | {"dense": lists.to_tensor(-1), "cut": vectors.to_tensor(shape=[None, 2, None]), "deep": nested.to_tensor()}
        | {"by_ids": by_ids.to_tensor(7, shape=[3, 4]), "gather": tf.gather(nested, rows), "first": lists[:, :2]}
        | {"grid": tf.gather(lists, tf.stack([rows, rows], 1)), "range": tf.ragged.range(ids[:, 0], 4, 2)}
        | {"sum": tf.reduce_sum(vectors, 1), "max": tf.reduce_max(lists, 1), "both": tf.concat([lists, lists], 1)}
        | {"bins": tf.math.bincount(tf.cast(lists, tf.int32), minlength=3, maxlength=3, axis=-1)}
        | apply("RaggedFillEmptyRows", lists.value_rowids(), lists.values, lists.nrows() + 1, np.int64(5))
    )


@frozen(ids=integers("t", 6), x=floats("t", 6), bad=[{"ids": [[-1] * 6] * 3}])
def counts(ids, x):
    count = tf.sparse.bincount
    return {
        "dense": count(ids, x, -1),
        "flat": count(ids[0], minlength=9),
        "sparse": count(tf.sparse.from_dense(ids), axis=-1, maxlength=3),
        "ragged": count(bags(ids, 1), axis=-1, binary_output=True),
    }


@frozen(x=floats("b", "t", 2))
def sparse_results(x):
    a, b = tf.sparse.from_dense(tf.round(x)), tf.sparse.from_dense(tf.round(x[:, ::-1] - 0.5))
    reductions = "SparseReduceSumSparse SparseReduceMaxSparse"
    return (
        apply("SparseSparseMaximum SparseSparseMinimum", *parts(a), *parts(b))
        | apply(reductions, *parts(a), [1])
        | named("kept", apply(reductions, *parts(a), [0, -1], keep_dims=True))
    )


@frozen(ids=integers("b", 2, "t", low=-2, high=4))
def sets(ids):
    others = ids[..., 1:] * 2
    a, b = tf.sparse.from_dense(tf.nn.relu(ids)), tf.sparse.from_dense(others)
    return {
        "both": tf.sets.intersection(ids, others),
        "either": tf.sets.union(a, b),
        "first": tf.sets.difference(ids, b),
        "second": tf.sets.difference(tf.cast(ids, tf.int32), tf.cast(others, tf.int32), aminusb=False),
        "size": tf.sets.size(a),
        "words": tf.sets.size(a.with_values(tf.as_string(a.values))),
    }


@frozen(ids=integers("b", "t", high=3), x=floats("b", "t", 2))
def ragged_rows(ids, x):
    vectors, nested = tf.ragged.boolean_mask(x, ids > 0), tf.ragged.boolean_mask(x, x > 0)

    def each_row(function, rows, shape, dtype=tf.float32):
        spec = tf.RaggedTensorSpec(shape, dtype, 0) if None in shape else tf.TensorSpec(shape, dtype)
        return tf.map_fn(function, rows, fn_output_signature=spec)

    latest = each_row(lambda row: row[::-1][:2], vectors, [None, 2])
    return {
        "sums": each_row(lambda row: tf.reduce_sum(row, 0), vectors, [2]),
        "latest": [latest.row_splits, tf.reshape(latest.values, [-1])],  # with no rows, TensorFlow forgets the 2
        "distinct": each_row(lambda row: tf.unique(row)[0], ids, [None], tf.int64),
        "lengths": each_row(lambda row: row.row_lengths(), nested, [None], tf.int64),
    }


RECORDS = ["1.5,a,3", ",b,", '2,"a,b",9007199254740993', '"7","say ""hi"",\n""",NA', '-1e3," ","0"']
BAD_RECORDS = ["1,a", "1,a,3,", "1,,3", "x,a,3", '1,"a,3', '1,a"b",3', '1,"a"b,3', "1,a\nb,3", "1,a,1.5", ""]


@frozen(x=each(RECORDS), text=each(['a|"b|c', "|x|y|z"]), bad=[{"x": [record.encode()]} for record in BAD_RECORDS])
def csv_records(x, text):
    defaults = [[0.5], tf.constant([], tf.string), tf.constant(7, tf.int64)]
    return {
        "fields": tf.io.decode_csv(x, defaults, na_value="NA"),
        "chosen": tf.io.decode_csv(text[:, None], [["none"], [""]], "|", use_quote_delim=False, select_cols=[0, 1]),
    }


@frozen(x=each([*TEXTS, "a.b", "a.b\n"]))
def replacements(x):
    pairs = [("--", "+"), (",", "<>"), ("^$", "0"), (r"^a\.b$", "whole"), ("öß", ""), (r"\.", "")]
    return {f"x{i}": tf.strings.regex_replace(x, *pair) for i, pair in enumerate(pairs)}


def _bytes_of_every_length():
    lengths = [*range(35), 47, 63, 64, 65, 127, 128, 129, 200, 256, 300]
    return [b"k", b"k\0", b"k\0z", *(bytes((251 * i + 7 * n) % 256 for i in range(n)) for n in lengths)]


@frozen(x=each(_bytes_of_every_length()))
def hashes(x):
    return (
        apply("StringToHashBucketFast StringToHashBucket", x, 2**63 - 1)
        | named("few", apply("StringToHashBucketFast", x, 1000))
        | {"strong": tf.strings.to_hash_bucket_strong(x, 2**62 + 1, [-3, 2**40])}
    )


@frozen(x=each([*ODD, 1234567.5, 1e-7], tf.float32), n=each([0, -7, 2**63 - 1, -(2**63), 42], tf.int64))
def numbers_as_text(x, n):
    styles = {
        "plain": {},
        "short": {"shortest": True},
        "scientific": {"scientific": True, "precision": 2},
        "zeros": {"width": 9, "fill": "0", "precision": 1},
        "signed": {"fill": "+", "precision": 0},
    }
    return (
        {name: tf.as_string(x, **style) for name, style in styles.items()}
        | {f"n{i}": tf.as_string(n, width=5, fill=fill) for i, fill in enumerate(["", "0", "-", " ", "+"])}
        | {"n": tf.as_string(n), "truth": tf.as_string(n > 0), "unsigned": tf.as_string(tf.cast(n, tf.uint64))}
    )


@frozen(
    x=each(["1.5", " -2e3 ", ".5", "5.", "+7", "inf", "-Infinity", "nan", "1e99", "0x1A", "16777217", "1e-50"]),
    n=each(["007", " -12\t", "+3", "2147483647", "-2147483648"]),
    bad=[{"x": [text]} for text in (b"", b"1,5", b"1.5x", b"1\0", b"e5", b"- 1")]
    + [{"n": [text]} for text in (b"", b"1.0", b"2147483648", b"1e3", b"0x10", b"-")],
)
def text_as_numbers(x, n):
    return {f"x_{dtype}": tf.strings.to_number(x, dtype) for dtype in ("float32", "float64")} | {
        f"n_{dtype}": tf.strings.to_number(n, dtype) for dtype in ("int32", "int64")
    }


@frozen(x=each(TEXTS), start=integers(high=1, dtype=tf.int32), bad=[{"start": 99}, {"start": -99}])
def strings(x, start):
    padded, table = x + "ab", tf.stack([x, tf.strings.upper(x), x], 1)
    return (
        apply("StringLength StringLower StringUpper StringStrip Unique", x)
        | {"characters": tf.strings.length(x, "UTF8_CHAR"), "head": tf.strings.substr(x, start, 3)}
        | {"tail": tf.strings.substr(padded, -2, -1), "middle": tf.strings.substr(padded, 2, 3, unit="UTF8_CHAR")}
        | {"bare": tf.strings.regex_replace(x, r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', "")}
        | {"spaced": tf.strings.regex_replace(x, ",", " "), "joined": tf.strings.join([x, "-", x], "/")}
        | {"rows": tf.strings.reduce_join(table, 1, separator="|"), "all": tf.strings.reduce_join(table, [0, 1], True)}
        | {"segments": tf.strings.unsorted_segment_join(x, tf.range(tf.size(x)) % 3, 4, "+")}
        | {"equal": x[:, None] == table, "chosen": tf.where(x == "", "none", x), "tiled": tf.tile(table, [2, 1])}
    )


@frozen(x=each(TEXTS))
def splitting(x):
    words = tf.strings.split(x)
    cuts = [(",", -1), (",", 1), (",", 0), ("--", -1), ("", -1), ("", 1), ("", 2), ("", 3), ("", 0)]
    return (
        {f"cut{i}": raw.StringSplitV2(input=x, sep=sep, maxsplit=most) for i, (sep, most) in enumerate(cuts)}
        | {f"any{skip}": raw.StringSplit(input=x, delimiter=", ", skip_empty=skip) for skip in (True, False)}
        | {"bytes": tf.strings.bytes_split(x), "grams": tf.strings.ngrams(words, [1, 2], "_")}
    )


@frozen(a=choices(WORDS, "b", "t"), b=choices(WORDS, "b", 2), n=integers("b", 2, low=-1, high=3))
def crosses(a, b, n):
    words, numbers = bags(a, ""), bags(n, 0)
    sparse = [words.to_sparse(), b, numbers.to_sparse()]
    return {
        "hashed": tf.sparse.cross_hashed(sparse, 1000),
        "unbounded": tf.sparse.cross_hashed([b, n], hash_key=2**40),
        "joined": tf.sparse.cross(sparse, separator="+"),
        "ragged": tf.ragged.cross([words, b, numbers.to_sparse()]),
        "ragged_hashed": tf.ragged.cross_hashed([n, words], 97),
    } | {
        f"salted{strong}": raw.SparseCrossHashed(
            indices=[sparse[0].indices],
            values=[sparse[0].values],
            shapes=[sparse[0].dense_shape],
            dense_inputs=[b],
            num_buckets=1000,
            strong_hash=strong,
            salt=[5, 6],
        )
        for strong in (True, False)
    }


def _feature(values):
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])] if values else None
    return tf.train.Feature(**{kind: {"value": values}} if kind else {})


def example(**features):
    message = tf.train.Example(features={"feature": {name: _feature(x) for name, x in features.items()}})
    return message.SerializeToString(deterministic=True)


def _entry(name, feature):
    entry = b"\n" + bytes([len(name)]) + name + b"\x12" + bytes([len(feature)]) + feature
    return b"\n" + bytes([len(entry) + 2]) + b"\n" + bytes([len(entry)]) + entry


EXAMPLES = [
    example(id=[9007199254740993], price=[1.5, -2.0], tags=[b"a", b"", b"k\0z"], seen=[-1, 300], pairs=[1.0, 2.0]),
    example(id=[-5], other=[b"ignored"], town=[b"Oslo"], pairs=[1.0, 2.0, 3.0, 4.0]),
    example(id=[0], tags=[], price=[], seen=[]),
    # Two messages in a row are one, in which the later value of a feature wins.
    example(id=[1], tags=[b"old"], seen=[1]) + example(id=[2], tags=[b"new", b"er"]),
    # Numbers that are not packed, and a list with no items.
    example(id=[3])
    + _entry(b"seen", b"\x1a\x05\x08\x07\x08\x80\x01")
    + _entry(b"price", b"\x12\x0a" + b"\x0d\x00\x00\x80\x3f" * 2)
    + _entry(b"tags", b"\x0a\x00"),
]
FEATURES = {
    "id": tf.io.FixedLenFeature([], tf.int64),
    "price": tf.io.FixedLenFeature([2], tf.float32, [0.5, 0.25]),
    "town": tf.io.FixedLenFeature([1], tf.string, ["none"]),
    "pairs": tf.io.FixedLenSequenceFeature([2], tf.float32, True, -1.0),
    "tags": tf.io.VarLenFeature(tf.string),
}
BAD_EXAMPLES = [
    b"",
    b"not an example",
    example(id=[1], town=[b"Oslo"])[:-3],
    example(id=[1.0]),
    example(id=[1, 2]),
    example(id=[1], price=[1.0]),
    example(id=[1], tags=[1]),
    example(id=[1], pairs=[1.0]),
]


@frozen(x=each(EXAMPLES), bad=[{"x": [text]} for text in BAD_EXAMPLES])
def examples(x):
    return tf.io.parse_example(x, FEATURES | {"seen": tf.io.RaggedFeature(tf.int64)})


@frozen(x=each(EXAMPLES), one=choices(EXAMPLES[:2]))
def older_examples(x, one):
    common = {"dense_defaults": [tf.zeros([0], tf.int64)], "sparse_types": [tf.string], "dense_shapes": [[]]}
    keys = {"sparse_keys": ["tags"], "dense_keys": ["id"]}
    return {
        "batch": list(raw.ParseExample(serialized=x, names=[], **keys, **common)),
        "single": list(raw.ParseSingleExample(serialized=one, num_sparse=1, **keys, **common)),
    } | tf.io.parse_single_example(one, FEATURES)


def _sequence(user, **lists):
    feature_lists = {name: {"feature": [_feature(x) for x in steps]} for name, steps in lists.items()}
    context = {"feature": {"user": _feature([user])}}
    message = tf.train.SequenceExample(context=context, feature_lists={"feature_list": feature_lists})
    return message.SerializeToString(deterministic=True)


SEQUENCES = [
    _sequence(1, item=[[4], [5], [6]], tags=[[b"a", b"b"], [b"c"]], price=[[1.0, 2.0]], seen=[[1], [2, 3]]),
    _sequence(2, item=[[7]]),
    _sequence(3, item=[[8], [9]], tags=[[b"d"]], seen=[[4, 5, 6]]),
]


@frozen(x=each(SEQUENCES), bad=[{"x": [_sequence(1)]}, {"x": [_sequence(1, item=[[1, 2]])]}])
def sequence_examples(x):
    lists = {
        "item": tf.io.FixedLenSequenceFeature([], tf.int64),
        "price": tf.io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True),
        "tags": tf.io.VarLenFeature(tf.string),
        "seen": tf.io.RaggedFeature(tf.int64),
    }
    context, steps, lengths = tf.io.parse_sequence_example(x, {"user": tf.io.FixedLenFeature([], tf.int64)}, lists)
    return context | steps | named("length", lengths)
