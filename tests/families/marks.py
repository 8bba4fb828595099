import pytest

from tests import tiny_variants
from tests.tiny_models import FAMILIES


def slow_but(names, *quick):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in names]


def every_family(*quick):
    """Of those that differ much from Llama, `make test` runs only these."""
    slow = tiny_variants.FAMILIES.keys() - set(quick)
    return pytest.mark.parametrize(
        "family", [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in FAMILIES]
    )
