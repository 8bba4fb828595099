"""Cases for branches, loops, lists and assertions, each as TF2's function calls and as TF1's Switch and Merge."""

import functools

import tensorflow as tf
from dense_ops import raw, weights
from recording import floats, frozen, integers

v1 = tf.compat.v1


def both_ways(**settings):
    def register(function):
        @functools.wraps(function)
        def routed(**inputs):
            v1.disable_control_flow_v2()
            try:
                return function(**inputs)
            finally:
                v1.enable_control_flow_v2()

        routed.__name__ += "_v1"
        frozen(in_function=False, **settings)(routed)
        return frozen(**settings)(function)

    return register


@both_ways(x=floats("b", 3), n=integers(high=3, dtype=tf.int32))
def branches(x, n):
    rows = tf.shape(x)[0]

    def nested():
        return tf.cond(n > 0, lambda: (x + 1, tf.constant("a")), lambda: (x[1:], tf.constant("bb")))

    def checked():
        with tf.control_dependencies([tf.debugging.assert_positive(rows)]):
            return x[0] * 2

    return {
        "nested": tf.cond(rows > 1, nested, lambda: (tf.concat([x, x], 0), tf.constant(""))),
        "guarded": tf.cond(rows > 0, checked, lambda: tf.zeros([3])),
        "case": tf.switch_case(rows, [lambda: x, lambda: -x, lambda: x * x]),
        "checked_case": tf.switch_case(tf.minimum(rows, 1), [lambda: tf.ones([3]), checked]),
    }


@both_ways(x=floats("b", "t", 2), bad=[{"x": [[[9, 9]] * 3]}])
def loops(x):
    steps, rows = tf.transpose(x, [1, 0, 2]), tf.shape(x)[0]

    def grow(i, so_far):
        with tf.control_dependencies([tf.debugging.assert_less(x, 5.0)]):
            return i + 1, tf.concat([so_far, tf.cond(i % 2 > 0, lambda: [i], lambda: [-i])], 0)

    def inner(i, total):
        return i + 1, tf.while_loop(lambda j, _: j < i, lambda j, y: (j + 1, y + j), (0, total))[1]

    start, changing = (0, tf.zeros([0], tf.int32)), (tf.TensorShape([]), tf.TensorShape([None]))
    return {
        "scan": tf.scan(lambda state, step: tf.tanh(state @ weights(2, 2) + step), steps),
        "map": tf.map_fn(lambda row: tf.reduce_sum(row, 0), x),
        "fold": tf.foldr(lambda total, step: total / 2 + step, steps),
        "grown": tf.while_loop(lambda i, _: i < rows, grow, start, changing),
        "nested": tf.while_loop(lambda i, _: i < rows, inner, (0, 7)),
        "halved": tf.while_loop(lambda y: tf.reduce_max(y) > 0.1, lambda y: [y / 2], [x]),
    }


@both_ways(x=floats("b", "t", 2))
def arrays(x):
    steps, length = tf.transpose(x, [1, 0, 2]), tf.shape(x)[1]
    whole = tf.TensorArray(tf.float32, length, clear_after_read=False).unstack(steps)
    growing = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[None, 2])
    scattered = tf.TensorArray(tf.float32, length).scatter(tf.range(length)[::-1], steps)

    def fibonacci(i, array):
        return i + 1, array.write(i, array.read(i - 1) + array.read(i - 2))

    start = tf.TensorArray(tf.float32, length, clear_after_read=False).write(0, steps[0]).write(1, steps[1])
    _, summed = tf.while_loop(lambda i, _: i < length, fibonacci, (2, start))
    _, grown = tf.while_loop(lambda i, _: i < length, lambda i, a: (i + 1, a.write(i, steps[i] * 2)), (0, growing))
    return {
        "read": whole.read(1),
        "gather": whole.gather([2, 0]),
        "concat": whole.concat(),
        "size": grown.size(),
        "grown": grown.stack(),
        "scattered": scattered.stack(),
        "summed": summed.stack(),
    }


@frozen(x=floats("t", 2))
def lists(x):
    typed = {"element_shape": [2], "element_dtype": tf.float32}

    def push(i, items):
        return i + 1, raw.TensorListPushBack(input_handle=items, tensor=x[i] + 1)

    _, pushed = tf.while_loop(
        lambda i, _: i < tf.shape(x)[0], push, (0, raw.EmptyTensorList(max_num_elements=-1, **typed))
    )
    shorter, last = raw.TensorListPopBack(input_handle=pushed, **typed)
    scattered = raw.TensorListScatterV2(tensor=x[:2], indices=[3, 1], element_shape=[2], num_elements=-1)
    made = {"shorter": shorter, "resized": raw.TensorListResize(input_handle=pushed, size=4), "scattered": scattered}
    return {"last": last} | {name: raw.TensorListStack(input_handle=items, **typed) for name, items in made.items()}


@both_ways(x=floats("b", 2, low=0), bad=[{"x": [[1, -1]]}, {"x": [[0, 0]] * 5}])
def assertions(x):
    checks = [tf.debugging.assert_non_negative(x, "No price is negative"), tf.Assert(tf.shape(x)[0] < 5, ["Too many"])]
    with tf.control_dependencies(checks):
        return {"root": tf.sqrt(x)}
