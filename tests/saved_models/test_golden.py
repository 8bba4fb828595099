"""Every op against what TensorFlow computed for it: on the executor, and in the ops' NumPy meanings."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.ranking.cases import load_npz
from tests.saved_models.graphs import golden_cases, model_in
from woodstar import Program, WoodstarError
from woodstar.compiler import RANKING_PASS_NAMES
from woodstar.compiler.frontends.tensorflow import OPS, import_tensorflow
from woodstar.compiler.frontends.tensorflow.model import read_model
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.formats.tensorflow_tensors import as_array
from woodstar.ranking.ranker import Ranker
from woodstar.ranking.recipe import Recipe

CASES = golden_cases()

UNOPTIMISED = Recipe(disabled_passes=RANKING_PASS_NAMES)


def evaluator(path):
    imported = import_tensorflow(path, {})
    entry = imported.entries[0]

    def run(request):
        results = evaluate(entry, [request[x] for x in entry.inputs], lambda name: as_array(imported.weights[name]))
        return dict(zip(entry.outputs, results, strict=True))

    return run


RUNNERS = {
    "program": lambda x: Program(x).run,
    "no_passes": lambda x: Ranker(x, UNOPTIMISED).run,
    "evaluator": evaluator,
}


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("name", CASES)
def test_answers_and_refusals_are_tensorflows(golden, name, runner):
    folder = golden / name
    run = RUNNERS[runner](model_in(folder))
    for path in sorted(folder.glob("refused_*.npz")):
        with pytest.raises(WoodstarError):
            run(load_npz(path))
    for path in sorted(folder.glob("outputs_*.npz")):
        found, expected = run(load_npz(folder / path.name.replace("outputs", "inputs"))), load_npz(path)
        assert found.keys() == expected.keys()
        for key, wanted in expected.items():
            options = {"strict": True, "err_msg": f"{key} in {path.name}"}
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found[key], wanted, rtol=1e-6, atol=1e-5, **options)
            else:
                np.testing.assert_array_equal(found[key], wanted, **options)


def test_every_op_is_in_a_golden_model(golden):
    used = set()
    for name in CASES:
        graph = read_model(model_in(golden / name)).graph
        used |= {node.op for nodes in (graph.node, *(x.node_def for x in graph.library.function)) for node in nodes}
    assert OPS - used == set()


def test_the_docs_list_the_ops():
    page = (Path(__file__).parents[2] / "docs" / "tensorflow.md").read_text()
    listed = re.findall(r"\w+", page.partition("<!-- ops -->")[2])
    assert listed == sorted(OPS), f"The list should be: {', '.join(sorted(OPS))}"
