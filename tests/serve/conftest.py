import pytest

from tests.llm.scripted import write_model
from tests.serve.running import in_thread


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def shared_server(folder):
    """Not for a session, since other tests fork, and count on having no threads beside their own."""
    with in_thread(folder) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.script.reset()
    return shared_server


@pytest.fixture
def forecaster(server):
    """It thinks and calls a tool twice, and answers once it has seen both results."""

    def says(prompt):
        if "Dry in Oslo" in prompt and "Wet in Lima" in prompt:
            return "Go to Oslo 🦉"
        calls = (
            f'<tool_call>{{"name": "weather", "arguments": {{"town": "{town}"}}}}</tool_call>'
            for town in ("Oslo", "Lima")
        )
        return "<think>Two towns.</think>Looking." + "".join(calls)

    server.script.says = says
    return server
