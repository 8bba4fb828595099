"""Real servers on loopback: in a thread, where a test can script the model, and as `woodstar serve`."""

import http.client
import json
import re
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.server_process import Call, Server, request, started
from tests.llm.scripted import Script
from tests.llm.test_scheduler import wait_until
from woodstar import LLM
from woodstar.serve.catalog import Catalog
from woodstar.serve.language.model import LanguageModel
from woodstar.serve.listener import Loads, bind
from woodstar.serve.metrics import Metrics
from woodstar.serve.settings import Settings
from woodstar.serve.worker import Worker

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        return [json.loads(data) for data in re.findall(r"^data: (\{.*)$", self.text, re.MULTILINE)]


class Address:
    def __init__(self, port):
        self.port = port

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def send(self, path, body=None, *, method=None, timeout=60, **headers):
        """Keywords are headers, with _ for -."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)) as connection:
            names = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method or ("GET" if body is None else "POST"), path, data, names)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode(errors="replace"))

    def open(self, path, body):
        """A socket on which the request has been sent."""
        return Call(Server(None, self.port), request(path, body)).socket

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.send("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == f"woodstar_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def openai(self, key="none"):
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, _strict_response_validation=True)

    def anthropic(self, key="none"):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, api_key=key, max_retries=0, _strict_response_validation=True)


@contextmanager
def in_thread(folder, names=("tiny",), **settings):
    """The address has the first model's `llm` and `script`."""
    models = [LanguageModel(name, LLM(folder, threads=1), 10**9) for name in names]
    server = Address(None)
    server.llm, server.script = models[0].llm, Script(models[0].llm)
    with worker_thread(server, Catalog(models), **settings):
        yield server


@contextmanager
def worker_thread(server, catalog, grpc_bound=None, **settings):
    bound, loads = bind("127.0.0.1", 0), Loads(1)
    server.port = bound.getsockname()[1]
    worker = Worker(Settings(drain_seconds=1, **settings), catalog, Metrics(), bound, loads, 0, grpc_bound)
    thread = threading.Thread(target=worker.work, daemon=True)
    # A request's line is written after its answer, when its test may have ended and pytest captures nothing.
    with patch("woodstar.serve.metrics.note"):
        thread.start()
        wait_until(lambda: loads.is_present(0))
        try:
            yield server
        finally:
            worker.should_exit = True
            thread.join()


@contextmanager
def held_step(server, when=lambda work: True):
    """The first such step does not start until the block ends."""
    reached, released = threading.Event(), threading.Event()
    server.script.before = lambda work: when(work) and (reached.set(), released.wait(60))
    try:
        yield reached
    finally:
        released.set()


@contextmanager
def as_command(log, *arguments, env=None):
    """The address has the `process`, whose standard error goes to the file `log`."""
    with started(log, *arguments, env=env) as running:
        server = Address(running.port)
        server.child, server.process = running, running.process
        yield server
