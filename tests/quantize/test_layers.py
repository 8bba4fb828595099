import numpy as np
import pytest

from tests.families.marks import every_family
from tests.tiny_models import tiny_model
from woodstar import LLM
from woodstar.convert import open_checkpoint
from woodstar.convert.recipes import is_matrix
from woodstar.formats.checkpoint import layer_of
from woodstar.quantize.calibration import Calibration
from woodstar.quantize.layers import LayeredModel

CHUNKS = np.random.default_rng(0).integers(0, 256, (2, 24), np.int32)


@every_family("gemma4", "deepseek_v3", "lfm2")
def test_layer_by_layer_gives_the_engines_logits_and_sees_every_matrix(tmp_path, family):
    folder = tiny_model(family).write_folder(tmp_path)
    model = LayeredModel(open_checkpoint(folder, "original"))
    stream, seen = model.start(CHUNKS), set()
    for layer in model.layers:
        assert len({layer_of(name) for name in layer.weights} - {None}) <= 1
        trace = model.run(layer, stream, model.load(layer, map))
        seen |= {name for site in trace.inputs for name in layer.sites[site]} | set(layer.tables)
    with LLM(folder, quant="original", kv_type="f32") as llm:
        expected = np.concatenate([llm.logits(chunk) for chunk in CHUNKS])
    np.testing.assert_allclose(model.take_logits(stream), expected, atol=2e-4)
    assert not stream.values.keys() & {x for layer in model.layers for op in layer.ops for x in op.results}
    assert seen >= {name for name, tensor in model.checkpoint.tensors.items() if is_matrix(name, tensor)}


@pytest.mark.parametrize("soft", [False, True])
def test_only_soft_routing_reaches_an_expert_that_is_never_chosen(shunning, soft):
    model = LayeredModel(open_checkpoint(shunning, "original"))
    calibration, name = Calibration(model, CHUNKS, soft, map), "blk.0.ffn_down_exps.weight"
    found = [x for layer in model.layers for x in calibration.through(layer, model.load(layer, map), {name})]
    assert [found[0].guide(expert).feedback is not None for expert in range(5)] == [True, True, True, soft, True]
    assert calibration.unreached == ({} if soft else {name: [3]})
