"""What a ranking model's file can ask of the compiler. tests/ranking/test_limits.py runs the refusals too."""

from functools import partial
from importlib import import_module

from benchmarks.limits.cases import growth, refusal

TENSORFLOW_INT64 = {"type": 9}


def loading(path):
    from woodstar import Program

    for frontend in "onnx", "tensorflow":  # so that the time is the model's own
        import_module(f"woodstar.compiler.frontends.{frontend}")
    return partial(Program, path, threads=1)


def onnx(folder, nodes, functions=(), ports="(float[n] x) => (float[n] y)", **weights):
    """`nodes` and `functions` are in ONNX's text syntax."""
    from tests.ranking.onnx_text import save

    header = '<domain: "shop", opset_import: ["": 20, "shop": 1]>'
    return save(folder, f"{ports} {{ {nodes} }} {' '.join(f'{header} {each}' for each in functions)}", **weights)


def chain(count, link):
    """From v0 to the last, where `link` makes `{new}` of `{old}`."""
    return " ".join(link.format(old=f"v{at}", new=f"v{at + 1}") for at in range(count))


def frozen(folder, make, functions=()):
    """`make` takes the module that writes nodes. The input is x."""
    from tests.saved_models import graphs

    x = graphs.placeholder("x", "float32", [None])
    return graphs.freeze(folder, x, *make(graphs), library={"function": functions})


def function(name, *nodes):
    """From a to its last node."""
    signature = {"name": name, "input_arg": [{"name": "a"}], "output_arg": [{"name": "b"}]}
    return {"signature": signature, "node_def": nodes, "ret": {"b": f"{nodes[-1]['name']}:b:0"}}


def nested_loops(depth, trips):
    """Each adds to x in its innermost body."""
    body = f"new{depth} = Add(old{depth}, x)"
    for at in range(depth, 0, -1):
        result, start = (f"new{at - 1}", f"old{at - 1}") if at > 1 else ("y", "x")
        ports = f"(int64 i{at}, bool c{at}, float[n] old{at}) => (bool c{at}, float[n] new{at})"
        body = f"{result} = Loop({trips}, , {start}) <body = b {ports} {{ {body} }}>"
    return body


@refusal("graph: nodes in ONNX", says="over 500,000 nodes")
def _(folder):
    from onnx import ModelProto

    path = onnx(folder, "y = Neg(x)")
    node = ModelProto(graph={"node": [{"op_type": "Neg"}]}).SerializeToString()
    path.write_bytes(ModelProto.FromString(path.read_bytes() + node * 500_000).SerializeToString())
    yield loading(path)


@refusal("graph: nodes through ONNX functions", says="over 500,000 nodes")
def _(folder):
    doubling = [f"F{at} (a) => (b) {{ c = shop.F{at + 1}(a)  b = shop.F{at + 1}(c) }}" for at in range(30)]
    yield loading(onnx(folder, "y = shop.F0(x)", [*doubling, "F30 (a) => (b) { b = Neg(a) }"]))


@refusal("graph: nodes through TensorFlow functions", says="over 500,000 nodes")
def _(folder):
    from tests.saved_models.graphs import node

    doubling = [function(f"f{i}", node("c", f"f{i + 1}", "a"), node("d", f"f{i + 1}", "c:b:0")) for i in range(30)]
    yield loading(frozen(folder, lambda _: [node("y", "f0", "x")], [*doubling, function("f30", node("c", "Neg", "a"))]))


@refusal("graph: depth of ONNX functions", says="nest over 48 deep")
def _(folder):
    calls = [f"F{at} (a) => (b) {{ b = shop.F{at + 1}(a) }}" for at in range(48)]
    yield loading(onnx(folder, "y = shop.F0(x)", [*calls, "F48 (a) => (b) { b = Neg(a) }"]))


@refusal("graph: depth of TensorFlow 1 branches", says="nest over 48 deep")
def _(folder):
    def make(tf):
        switches = [tf.node(f"s{at + 1}", "Switch", f"s{at}" if at else "x", "c") for at in range(5000)]
        return [tf.placeholder("c", "bool", []), *switches, tf.node("y", "Neg", "s5000")]

    yield loading(frozen(folder, make))


@refusal("graph: cases of a branch", says="nest at most 64 deep")
def _(folder):
    from tests.saved_models.graphs import node, placeholder

    case = node("y", "Case", "c", "x", branches={"list": {"func": [{"name": "f"}] * 1000}})
    yield loading(
        frozen(folder, lambda _: [placeholder("c", "int32", []), case], [function("f", node("c", "Neg", "a"))])
    )


@refusal("graph: depth of loops", says="Loops nest at most 8 deep")
def _(folder):
    yield loading(onnx(folder, nested_loops(25, "two"), two=2))


@refusal("graph: signatures", says="over 1,000 signatures")
def _(folder):
    from woodstar.formats.tensorflow_schema import MESSAGES

    graph = {"meta_info_def": {"tags": ["serve"]}, "signature_def": {f"s{at}": {} for at in range(1001)}}
    (folder / "saved_model.pb").write_bytes(MESSAGES["SavedModel"](meta_graphs=[graph]).SerializeToString())
    yield loading(folder)


@refusal("graph: pieces of a tensor", says=r"(?s)(at most 10,000 pieces.*){4}")
def _(folder):
    def make(tf):
        many = {"i": 2**40}
        return [
            *(tf.constant("axis", 0), tf.placeholder("i", "int64", [None]), tf.placeholder("at", "int64", [None, 1])),
            tf.node("a", "Unpack", "x", num=many),
            tf.node("b", "Split", "axis", "x", num_split=many),
            tf.node("c", "DynamicPartition", "x", "i", num_partitions=many),
            *(tf.constant("shape", [5]), tf.node("d", "SparseSplit", "axis", "at", "x", "shape", num_split=many)),
        ]

    yield loading(frozen(folder, make))


@refusal("graph: pieces of a tensor in ONNX", says=r"(?s)(at most 10,000 pieces.*){2}")
def _(folder):
    nodes = "a, b = Split<num_outputs = 99999999999>(x)  s = SplitToSequence(x, one)  c = SequenceAt(s, one)"
    yield loading(onnx(folder, nodes, ports="(float[2000000000] x) => (float[n] a, float[n] c)", one=1))


@refusal("graph: axes", says="at most 8 axes")
def _(folder):
    yield loading(onnx(folder, "y = Unsqueeze(x, axes)", ports="(float[n] x, int64[5000] axes) => (float[n] y)"))


@refusal("graph: an axis, by doubling a constant", says="at most 2,147,483,647 places")
def _(folder):
    doubling = chain(40, "{new}n = Neg({old})  {new} = Concat<axis = 0>({old}, {new}n)")
    yield loading(onnx(folder, f"{doubling} y = Identity(v40)", v0=[1.0]))


@refusal("graph: an axis, by ConstantOfShape, Range and Tile", says=r"(?s)(at most 2,147,483,647 places.*){3}")
def _(folder):
    nodes = "a = ConstantOfShape(shape)  b = Range(one, end, one)  c = Tile(shape, shape)"
    ports = "() => (float[n] a, int64[n] b, int64[n] c)"
    yield loading(onnx(folder, nodes, ports=ports, shape=[2**40], one=1, end=2**40))


def with_table(folder, *nodes):
    """The last node makes its keys and values."""

    def make(tf):
        table = tf.node("table", "HashTableV2", key_dtype=TENSORFLOW_INT64, value_dtype=TENSORFLOW_INT64)
        fill = tf.node("fill", "InitializeTableV2", "table", nodes[-1]["name"], nodes[-1]["name"])
        return [*nodes, table, fill, tf.constant("key", 1), tf.node("y", "LookupTableFindV2", "table", "key", "key")]

    return frozen(folder, make)


@refusal("graph: what fills a table", says="a tensor of over 268,435,456 elements")
def _(folder):
    from tests.saved_models.graphs import constant, node

    yield loading(with_table(folder, constant("a", 1), constant("b", 2**28 + 2), node("keys", "Range", "a", "b", "a")))


@refusal("graph: keys of a table", says="at most 536,870,912")
def _(folder):
    from woodstar.compiler.builder import EntryBuilder
    from woodstar.compiler.ir.tables import IndexKeys

    g = EntryBuilder("main")  # a file would have 4 GiB of them
    yield lambda: g.emit(IndexKeys, g.weight("keys", "int64", [2**29 + 1]))


def cross(folder, features):
    """Of one input with itself."""
    hashed = {"N": {"i": 0}, "hashed_output": {"b": True}, "num_buckets": {"i": 9}, "hash_key": {"i": 1}}

    def make(tf):
        return [
            tf.placeholder("ids", "int64", [None, None]),
            tf.node("y", "SparseCross", *["ids"] * features, **hashed),
        ]

    return frozen(folder, make)


@refusal("graph: features in a cross", says="1 to 15 features")
def _(folder):
    yield loading(cross(folder, 16))


@refusal("graph: width of a number as text", says="0 to 256")
def _(folder):
    yield loading(frozen(folder, lambda tf: [tf.node("y", "AsString", "x", width={"i": 2**40})]))


@growth("compile: nodes in a chain", usual=450, memory=3)
def _(folder, size):
    layers = chain(size // 3, "{new}a = MatMul({old}, w)  {new}b = Tanh({new}a)  {new} = Add({new}b, {old})")
    ports = "(double[n, 2] v0) => (double[n, 2] y)"
    yield loading(onnx(folder, f"{layers} y = Neg(v{size // 3})", ports=ports, w=[[1.0, 2.0], [3.0, 4.0]]))


@growth("compile: sparse features", usual=20, memory=3)
def _(folder, size):
    from tests.compiler.bag_graphs import Feature, model
    from woodstar.compiler import compile_entries

    features = [Feature("sparse", 8, "mean", True, default=2)] * size
    yield lambda: compile_entries([model(features)[0]])


@growth("compile: rows of a table", usual=1_000_000, time=1.5, memory=1.2)
def _(folder, size):
    import numpy as np
    from onnx import TensorProto, load

    path = onnx(folder, "y = Gather(table, x)", ports="(int64[n] x) => (float[n, 32] y)", table=np.float32([[0]]))
    place = {"data_location": TensorProto.EXTERNAL, "external_data": [{"key": "location", "value": "table"}]}
    model = load(path)
    model.graph.initializer[0].CopyFrom(TensorProto(name="table", data_type=1, dims=[size, 32], **place))
    path.write_bytes(model.SerializeToString())
    with (folder / "table").open("wb") as file:
        file.truncate(size * 32 * 4)
    yield loading(path)
