"""Models under a budget whose pool has a chosen size. A tiny model's weights are lost in the noise of a real one."""

from unittest.mock import patch

from woodstar.llm import internals, loading
from woodstar.llm.budget import Budget

LEAST = 1  # a pool takes no less than one expert needs


def with_pool(model, pool_bytes, *, kv_bytes=1 << 30, **options):
    def plan_budget(name, manifest, needs, **_):
        return Budget(1 << 40, True, needs.context or manifest.context, needs.batch_tokens, kv_bytes, pool_bytes)

    with patch.object(loading, "plan_budget", plan_budget):
        return internals.load(model, **options)
