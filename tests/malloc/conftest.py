import functools

import pytest

from tests.malloc.programs import compile_program


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("malloc")
    return functools.cache(lambda name: compile_program(f"{name}.c", folder / name))


@pytest.fixture(autouse=True)
def profiles(tmp_path, monkeypatch):
    """Where the profile build writes."""
    monkeypatch.setenv("WOODSTAR_MALLOC_PROFILE", str(tmp_path))
    return tmp_path
