from functools import cache

import numpy as np
import pytest

from tests.encoders.cases import CASES, GOLDEN


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return cache(lambda name: CASES[name].write(tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def golden():
    with np.load(GOLDEN) as file:
        return dict(file)
