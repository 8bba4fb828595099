import gguf
import numpy as np
import pytest

from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.encoding import F32, WRITTEN_TYPES
from woodstar.quantize.compensation import Guide
from woodstar.quantize.inputs import Inputs
from woodstar.quantize.workers import working

BLOCKS = [name for name in WRITTEN_TYPES if BLOCK_TYPES[name].block_values > 1]


def correlated(tokens, columns, seed):
    """Inputs as a model's are: a few strong directions, and columns of unequal size."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    directions, sizes = fixed.standard_normal((40, columns)) / 2, np.exp(fixed.standard_normal(columns) / 2)
    x = rng.standard_normal((tokens, 40)) @ directions + rng.standard_normal((tokens, columns))
    return (x * sizes).astype(np.float32)


def errors(guide, name, weights):
    found = guide.round(BLOCK_TYPES[name], F32, weights.view(np.uint8))
    return gguf.dequantize(found.blocks, gguf.GGMLQuantizationType[name.upper()]).astype(np.float64) - weights, found


@pytest.fixture(scope="module")
def guides():
    with working(2) as each:
        return {n: Inputs([(correlated(2000, n, 1), None)], 1, each).guide(0) for n in (512, 576)}


@pytest.mark.parametrize("name", BLOCKS)
def test_outputs_on_unseen_inputs_err_less_than_with_importance_alone(guides, name):
    columns = 576 if BLOCK_TYPES[name].block_values == 32 else 512
    weights, x = np.random.default_rng(2).standard_normal((21, columns), np.float32), correlated(500, columns, 3)
    weighing = Guide.weighing(np.square(x).mean(axis=0))
    plain, weighed, compensated = (
        np.square(x @ errors(guide, name, weights)[0].T).mean() for guide in (Guide(), weighing, guides[columns])
    )
    assert weighed < plain
    assert compensated < 0.5 * weighed


@pytest.mark.parametrize("name", BLOCKS)
def test_the_reported_error_is_the_outputs(name):
    x = correlated(1500, 512, 4)
    guide, weights = Guide.compensating(x.T @ x), np.random.default_rng(5).standard_normal((9, 512), np.float32)
    error, found = errors(guide, name, weights)
    # The last column is conditioned on no other, which gives the factor that the importance was divided by.
    unit = np.square(x[:, guide.order[-1]]).sum() / guide.importance[-1]
    assert found.error * unit == pytest.approx(np.square(x @ error.T).sum(), rel=2e-3)


def test_few_tokens_silent_columns_and_a_huge_token_do_no_harm():
    seen, x = correlated(20, 256, 6), correlated(500, 256, 7)
    seen[:, 100:140], seen[0, 7] = 0, 1e7
    weights = np.random.default_rng(8).standard_normal((32, 256), np.float32)
    guide = Inputs([(seen, None)], 1, map).guide(0)
    plain, compensated = (np.square(x @ errors(each, "q4_k", weights)[0].T).mean() for each in (Guide(), guide))
    assert compensated < 2 * plain
