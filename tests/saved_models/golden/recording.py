"""What the golden cases share: random inputs of changing sizes, and writing a model beside TensorFlow's answers."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import meta_graph

# The requests of every case: its rows (b) and the length of its sequences (t).
SIZES = {"many": {"b": 4, "t": 5}, "one": {"b": 1, "t": 3}, "none": {"b": 0, "t": 4}}

CASES = {}


@dataclass
class Input:
    """A size is a number, or a name in SIZES."""

    dtype: Any
    shape: tuple
    draw: Any

    def spec(self, name=None):
        return tf.TensorSpec([size if isinstance(size, int) else None for size in self.shape], self.dtype, name)

    def sample(self, rng, sizes):
        shape = tuple(sizes.get(size, size) for size in self.shape)
        return np.asarray(self.draw(rng, shape), self.dtype.as_numpy_dtype)


def floats(*shape, low=-2, high=2, dtype=tf.float32):
    """Sixteenths, so that there are ties and zeros, and the files are small."""
    return Input(dtype, shape, lambda rng, shape: rng.integers(16 * low, 16 * high, shape, endpoint=True) / 16)


def integers(*shape, low=0, high=5, dtype=tf.int64):
    return Input(dtype, shape, lambda rng, shape: rng.integers(low, high, shape))


def choices(values, *shape, dtype=tf.string):
    values = np.array([x.encode() if isinstance(x, str) else x for x in values], dtype.as_numpy_dtype)
    return Input(dtype, shape, lambda rng, shape: values[rng.integers(len(values), size=shape)])


def each(values, dtype=tf.string):
    """All of these values, then only the first, then none."""
    values = np.array([x.encode() if isinstance(x, str) else x for x in values], dtype.as_numpy_dtype)
    return Input(dtype, ("b", *values.shape[1:]), lambda _, shape: values if shape[0] > 1 else values[: shape[0]])


def save_npz(path, arrays):
    """A tensor of strings is stored as NAME.bytes and NAME.lengths."""
    flat = {}
    for name, value in arrays.items():
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        if array.dtype == object:
            flat[f"{name}.bytes"] = np.frombuffer(b"".join(array.flat), np.uint8)
            flat[f"{name}.lengths"] = np.vectorize(len, otypes=[np.int64])(array)
        else:
            flat[name] = array
    np.savez(path, **flat)


def record(folder, inputs, run, bad=(), sizes=SIZES):
    """Each of `bad` replaces some inputs of the request with one row, and TensorFlow must refuse it."""
    rng = np.random.default_rng(zlib.crc32(folder.name.encode()))
    requests = {case: {name: x.sample(rng, sizes[case]) for name, x in inputs.items()} for case in sizes}
    for case, request in requests.items():
        try:
            outputs = run(request)
        except tf.errors.OpError as error:
            if case != "none":
                raise
            print(f"{folder.name}: TensorFlow refuses an empty batch: {error.message[-120:]!r}")
            continue
        save_npz(folder / f"inputs_{case}.npz", request)
        save_npz(folder / f"outputs_{case}.npz", outputs)
    for number, change in enumerate(bad):
        request = requests["one"] | {name: np.array(x, inputs[name].dtype.as_numpy_dtype) for name, x in change.items()}
        try:
            run(request)
        except tf.errors.OpError:
            save_npz(folder / f"refused_{number}.npz", request)
        else:
            raise AssertionError(f"{folder.name}: TensorFlow accepts {change}")


def flattened(results):
    """A dict of tensors, from one that also holds lists, and sparse and ragged tensors."""
    flat = {}
    for name, value in results.items():
        parts = tf.nest.flatten(value, expand_composites=True)
        flat |= {name if len(parts) == 1 else f"{name}_{i}": part for i, part in enumerate(parts)}
    return flat


def frozen(bad=(), in_function=True, **inputs):
    """Makes a case of a function from tensors to a dict: a frozen graph, without its default attributes.

    By default the graph calls it as a function, whose nodes refer to each other's outputs by name.
    """

    def register(function):
        def write(folder):
            with tf.Graph().as_default() as graph:
                fed = {name: tf.compat.v1.placeholder(x.dtype, x.spec().shape, name) for name, x in inputs.items()}

                def compute(tensors):
                    return flattened(function(**tensors))

                with tf.name_scope("inner"):
                    results = (tf.function(compute, autograph=False) if in_function else compute)(fed)
                outputs = {name: tf.identity(x, f"out/{name}") for name, x in results.items()}
                initializers = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS)
            kept = [x.op.name for x in (*fed.values(), *outputs.values())] + [x.name for x in initializers]
            meta = tf.compat.v1.MetaGraphDef(
                graph_def=tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), kept)
            )
            meta_graph.strip_graph_default_valued_attrs(meta)
            (folder / "model.pb").write_bytes(meta.graph_def.SerializeToString(deterministic=True))

            # Unoptimised, so that each op's own kernel gives the answer.
            config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
            config.graph_options.rewrite_options.disable_meta_optimizer = True
            with tf.compat.v1.Session(graph=graph, config=config) as session:
                session.run(initializers)
                fetches = {x.op.name: x for x in outputs.values()}
                record(folder, inputs, lambda x: session.run(fetches, {fed[name]: x[name] for name in x}), bad)

        CASES[function.__name__] = write
        return function

    return register


def record_saved(folder, inputs, bad=(), sizes=SIZES):
    """The answers come from the SavedModel as TensorFlow loads it."""
    loaded = tf.saved_model.load(str(folder / "saved_model"))
    signature = loaded.signatures["serving_default"]

    def run(request):
        outputs = signature(**{name: tf.constant(x, inputs[name].dtype) for name, x in request.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    record(folder, inputs, run, bad, sizes)


def saved(bad=(), jit_compile=False, **inputs):
    """Makes a case of a function that gets a module for its state, and returns the function to serve."""

    def register(build):
        def write(folder):
            module = tf.Module()
            function = build(module, folder)
            serve = tf.function(lambda x: flattened(function(**x)), jit_compile=jit_compile)
            signature = serve.get_concrete_function({name: x.spec(name) for name, x in inputs.items()})
            tf.saved_model.save(module, str(folder / "saved_model"), signature)
            record_saved(folder, inputs, bad)

        CASES[build.__name__] = write
        return build

    return register
