"""Signatures, users' ops, and models that can't be loaded."""

import random
import shutil

import numpy as np
import pytest

from tests.ranking.cases import load_npz
from tests.saved_models.graphs import constant, freeze, node, placeholder, shape
from woodstar import Program, WoodstarError
from woodstar.compiler.frontends.tensorflow import import_tensorflow
from woodstar.formats.extent import Extent
from woodstar.formats.signature import Bag
from woodstar.formats.tensorflow_schema import MESSAGES

X = placeholder("x", "float32", [None, 2])
BAGS = [[4], [], [2, 5], []]
INDICES, VALUES = [[0, 0], [2, 0], [2, 1]], [4, 2, 5]


def mean_of_bags(golden):
    table = np.load(golden / "signatures" / "table.npy")
    return np.array([table[bag].mean(0) if bag else [0, 0] for bag in BAGS])


def test_a_signature_that_trains_is_left_out(copy_of, capsys):
    assert list(Program(copy_of("signatures")).signatures) == ["serving_default", "pooled"]
    assert "'train' is left out" in capsys.readouterr().err


def test_a_sparse_argument_is_a_bag_and_its_last_row_may_be_empty(golden):
    program = Program(golden / "signatures" / "saved_model")
    assert program._ranker.signatures["pooled"].bags == (Bag("ids", "ids_1", "ids", "ids_2"),)
    found = program.run({"ids": INDICES, "ids_1": VALUES, "ids_2": [4, 2]}, signature="pooled")
    np.testing.assert_allclose(found["pooled"], mean_of_bags(golden))


def test_a_sparse_placeholder_and_a_default(golden):
    program = Program(golden / "sparse_signature_v1" / "saved_model")
    request = {"ids/indices": INDICES, "ids/values": VALUES, "ids/dense_shape": [4, 2]}
    np.testing.assert_allclose(program.run(request)["pooled"], 2 * mean_of_bags(golden))
    np.testing.assert_allclose(program.run(request | {"scale": 3})["pooled"], 3 * mean_of_bags(golden))


def test_one_plan_serves_a_stream_of_changing_bags(golden):
    program, table = Program(golden / "signatures" / "saved_model"), np.load(golden / "signatures" / "table.npy")
    rng = np.random.default_rng(0)
    for rows in [0, *rng.integers(0, 40, 199)]:
        ids = rng.integers(0, 6, (rows, rng.integers(0, 30)))
        present = np.arange(ids.shape[1]) < rng.integers(0, ids.shape[1] + 1, (rows, 1))
        request = {"ids": np.argwhere(present), "ids_1": ids[present], "ids_2": ids.shape}
        expected = (table[ids] * present[..., None]).sum(1) / np.maximum(present.sum(1, keepdims=True), 1)
        np.testing.assert_allclose(program.run(request, signature="pooled")["pooled"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "number", "message"),
    [
        ("variables", 0, r"id 40 is out of range.*'ids'"),
        ("assertions", 0, r"own check failed: No price is negative.*'x'"),
        ("assertions_v1", 1, r"own check failed: Too many"),
        ("examples", 0, r'"id" of example 0 is missing, and has no default.*\'x\''),
        ("examples", 1, r"Example 0 is not a serialized tf.Example.*'x'"),
        ("examples", 3, r'"id" of example 0 holds floats, but the model needs integers'),
        ("examples", 4, r'"id" of example 0 has 2 values, but the model needs 1'),
        ("text_as_numbers", 1, r"\"1,5\" is not a number.*'x'"),
    ],
)
def test_a_refusal_names_its_cause(golden, case, number, message):
    folder = golden / case
    program = Program(folder / "saved_model" if case == "variables" else folder / "model.pb")
    with pytest.raises(WoodstarError, match=message):
        program.run(load_npz(folder / f"refused_{number}.npz"))


def test_a_model_can_be_moved_with_its_assets(golden, copy_of):
    found = Program(copy_of("tables")).run({"word": ["Köln", "Rome"], "number": [7]})
    assert found["prices"].tolist() == [-2, 0]


def test_large_tables_stay_in_their_files(golden, tmp_path):
    weights = import_tensorflow(golden / "variables" / "saved_model", {}).weights
    assert sorted(x.dtype for x in weights.values() if isinstance(x, Extent)) == ["float16", "float32", "uint16"]
    table = np.arange(600, dtype=np.float32).reshape(300, 2)
    path = freeze(tmp_path, placeholder("ids", "int64", [None]), constant("t", table), node("y", "Gather", "t", "ids"))
    assert isinstance(import_tensorflow(path, {}).weights["t"], Extent)
    assert Program(path).run({"ids": [299]})["y"].tolist() == [[598, 599]]


def test_unsupported_ops_are_all_listed_at_once(tmp_path):
    nodes = [node("a", "Digamma", "x"), node("b", "MyOp", "a"), node("c", "MyOp", "b"), node("d", "Sum", "x", "axes")]
    with pytest.raises(WoodstarError) as caught:
        Program(freeze(tmp_path, X, placeholder("axes", "int32", [1]), *nodes))
    assert str(caught.value).splitlines()[1:4] == [
        "  Digamma (node 'a'): not supported",
        "  MyOp (node 'b' and 1 more): not supported",
        "  Sum (node 'd'): its axes must be constant",
    ]


@pytest.mark.parametrize(("op", "number"), [("GreaterEqual", 0.1), ("Mul", 2), ("AddV2", 0.9), ("AddV2", 1)])
@pytest.mark.parametrize("last", ["Identity", "Floor"])
def test_random_numbers_may_reach_no_output(tmp_path, op, number, last):
    noise = [node("shape", "Shape", "x"), node("noise", "RandomUniform", "shape", dtype={"type": 1})]
    path = freeze(
        tmp_path, X, *noise, constant("c", np.float32(number)), node("m", op, "noise", "c"), node("y", last, "m")
    )
    if (number, last) == (1, "Floor"):
        assert Program(path).run({"x": [[3, 4]]})["y"].tolist() == [[1, 1]]
    else:
        with pytest.raises(WoodstarError, match="depends on random numbers"):
            Program(path)


def test_a_user_defines_an_op(tmp_path):
    def scaled(g, x, *, factor, mode):
        return (x * factor, g.sum(x, 1)) if mode == "both" else None

    custom = node("custom", "Scaled", "x", factor={"f": 3}, mode={"s": b"both"}, unused={"i": 1})
    path = freeze(tmp_path, X, custom, node("y", "Neg", "custom"), node("z", "Identity", "custom:1"))
    found = Program(path, ops={"Scaled": scaled}).run({"x": [[1, 2]]})
    assert {name: x.tolist() for name, x in found.items()} == {"y": [[-3, -6]], "z": [3]}


def test_a_users_op_gets_its_defaults_and_output_names_from_a_saved_model(golden):
    def unique(g, x, *, out_idx):
        return x, g.cast(g.arange(x.size), out_idx)

    program = Program(golden / "signatures" / "saved_model", ops={"Unique": unique})
    found = program.run({"ids": INDICES, "ids_1": VALUES, "ids_2": [4, 2]}, signature="pooled")
    np.testing.assert_allclose(found["pooled"], mean_of_bags(golden))


def test_a_users_outputs_are_not_guessed_from_their_names(tmp_path):
    function = RECURSIVE | {"node_def": [node("pair", "Pair", "a")], "ret": {"b": "pair:second:0"}}
    path = freeze(tmp_path, X, node("y", "f", "x"), library={"function": [function]})
    with pytest.raises(WoodstarError, match="does not say which result of Pair"):
        Program(path, ops={"Pair": lambda g, x: (x, -x)})


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = [node(f"n{i + 1}", "Identity", f"n{i}") for i in range(3000)]
    path = freeze(tmp_path, X, node("n0", "Neg", "x"), *chain)
    assert Program(path).run({"x": [[1, 2]]})["n3000"].tolist() == [[-1, -2]]


RECURSIVE = {"signature": {"name": "f", "input_arg": [{"name": "a"}], "output_arg": [{"name": "b"}]}}
RECURSIVE |= {"node_def": [node("again", "f", "a")], "ret": {"b": "again:b:0"}}
HUGE = node("c", "Const", value={"tensor": {"dtype": 1, "tensor_shape": shape([2**40]), "float_val": [1]}})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("y", "Neg", "missing")], "uses the node 'missing', which it lacks"),
        ([node("a", "Neg", "b"), node("b", "Neg", "a"), node("y", "Neg", "a")], "depends on itself"),
        ([node("y", "f", "x")], "or a function is recursive"),
        ([node("a", "Neg", "x"), node("y", "Neg", "a:1")], "no result 1"),
        ([node("y", "Mul", "x")], "not what the op takes"),
        ([node("v", "VariableV2"), node("y", "Mul", "x", "v")], "must be frozen"),
        ([node("y", "Cast", "x", DstT={"type": 19})], "computing in float16 is not supported"),
        ([HUGE, node("y", "Neg", "c")], "the limit is"),
        ([node("u", "Placeholder", dtype={"type": 1}), node("y", "Neg", "u")], "rank must be known"),
        ([], "has no outputs"),
    ],
)
def test_a_broken_graph_is_refused(tmp_path, nodes, message):
    with pytest.raises(WoodstarError, match=message):
        Program(freeze(tmp_path, X, *nodes, library={"function": [RECURSIVE]}))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("case", "file", "damage", "message"),
    [
        ("variables", "saved_model.pb", cut_short, "saved_model.pb is damaged"),
        ("variables", "saved_model.pb", lambda x: x.write_text("version https://git-lfs.github.com"), "git lfs pull"),
        ("variables", "saved_model.pb", lambda x: x.rename(x.with_suffix(".pbtxt")), "text form"),
        ("variables", "variables", shutil.rmtree, "variables.index: No such file"),
        ("variables", "variables/variables.index", cut_short, "not a whole TensorFlow index"),
        ("variables", "variables/variables.index", flip_a_bit, "checksum is wrong"),
        ("variables", "variables/variables.data-00000-of-00001", cut_short, "00001 is cut short"),
        ("tables", "assets", shutil.rmtree, "'towns.txt' is not in"),
        ("tables", "assets/towns.txt", lambda x: x.write_text("a\t1\n\nb\t2"), "line 2 of .* is empty"),
        ("tables", "assets/towns.txt", lambda x: x.write_text("a\t1\nb\tfree"), "line 2 of .* no float32 in column 2"),
        ("tables", "assets/towns.txt", lambda x: x.write_text("a\t1\na\t2"), "gives the key 'a' two values"),
    ],
)
def test_a_damaged_folder_is_refused(copy_of, case, file, damage, message):
    folder = copy_of(case)
    damage(folder / file)
    with pytest.raises(WoodstarError, match=message):
        Program(folder)


def mutate(graph, rng):
    nodes = [x for group in (graph.node, *(f.node_def for f in graph.library.function)) for x in group]
    target, other = rng.choice(nodes), rng.choice(nodes)
    match rng.randrange(5):
        case 0 if target.input:
            del target.input[rng.randrange(len(target.input))]
        case 1 if target.input and other.input:
            target.input[rng.randrange(len(target.input))] = rng.choice(other.input)
        case 2 if target.attr:
            del target.attr[rng.choice(sorted(target.attr))]
        case 3 if target.attr and other.attr:
            target.attr[rng.choice(sorted(target.attr))].CopyFrom(other.attr[rng.choice(sorted(other.attr))])
        case _:
            target.op = other.op


@pytest.mark.parametrize("case", ["branches", "branches_v1", "arrays_v1", "lists", "frozen_tables", "older_examples"])
def test_a_mutated_graph_raises_only_our_error(golden, tmp_path, case):
    rng, refused = random.Random(0), 0
    for _ in range(15):
        graph = MESSAGES["Graph"].FromString((golden / case / "model.pb").read_bytes())
        mutate(graph, rng)
        (tmp_path / "model.pb").write_bytes(graph.SerializeToString())
        try:
            import_tensorflow(tmp_path / "model.pb", {})
        except WoodstarError:
            refused += 1
    assert refused
