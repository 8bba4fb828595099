"""A Ray cluster of two nodes on loopback: replicas, and jobs that lose a worker or their driver."""

import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.ranking.onnx_text import EXAMPLE
from tests.serve.ranking.helpers import RankingAddress, write_version
from tests.serve.running import CHAT, HELLO
from woodstar import LLM, WoodstarError

pytestmark = pytest.mark.ray

# Every Python process of the cluster runs this first. It refuses, and records, any address but loopback.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments[0:1] if event == "socket.getaddrinfo" else arguments[1]
        host = address[0] if isinstance(address, tuple) else None
        if host not in (None, "localhost", "127.0.0.1", "::1"):
            with open(os.path.join(os.environ["HOME"], "refused"), "a") as file:
                print(event, host, sys.argv[:1], file=file)
            raise OSError("not loopback")

sys.addaudithook(guard)
"""


def patiently(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture(scope="module")
def cluster():
    """Its folder is not pytest's, whose paths are too long for a socket."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        home = Path(name)
        (home / "sitecustomize.py").write_text(GUARD)
        # Even with statistics off, a head reports that, and without this file asks the clouds' metadata services.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": name,
            "PYTHONPATH": name,
            "RAY_TMPDIR": name,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's switch for loopback, on any system
            "RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING": "0",
            "WOODSTAR_API_KEY": "sesame",
        }
        for variable, value in variables.items():
            patch.setenv(variable, value)
        assert "ray" not in sys.modules, "it reads the variables when it is imported"
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
        started = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            started.add_node(**node)
            yield started
        finally:
            started.shutdown()
        assert not (home / "refused").exists(), (home / "refused").read_text()


def test_two_replicas_serve_both_kinds_of_model(cluster, folder, tmp_path):
    import ray
    from ray import serve

    from woodstar.serve.ray import application

    for arguments, message in ({}, "Give the argument models"), ({"models": "a", "replica": 2}, "argument replica"):
        with pytest.raises(WoodstarError, match=message):
            application(arguments)
    write_version(tmp_path, 3)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = RankingAddress(probe.getsockname()[1], None)
    with ray.init(cluster.address), ThreadPoolExecutor(4) as pool:
        try:
            serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": server.port})
            serve.run(application({"models": f"tiny={folder},m={tmp_path}", "replicas": "2", "poll_seconds": 0.2}))
            replicas = [actor for actor in ray.util.list_named_actors(True) if "SERVE_REPLICA" in actor["name"]]
            assert len(replicas) == len(ray.nodes()) == 2

            key = {"x-api-key": "sesame"}
            assert (server.times(), server.send("/health").status) == (401, 200)
            assert server.send("/health", Host="rebound.example").status == 403
            with server.openai("sesame") as client:
                chunks = client.chat.completions.create(model="tiny", messages=HELLO, max_tokens=9, seed=1, stream=True)
                streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            assert streamed == LLM(folder).chat(HELLO, max_tokens=9, seed=1).text
            assert server.by_triton("m", {"x": np.float32([2])}, headers=key) == {"y": 6}

            def ask(_=None):
                chat = server.send(CHAT, {"messages": HELLO, "max_tokens": 2}, **key)
                return chat.status, server.send("/v1/models/m:predict", {"instances": [1]}, **key).json["predictions"][
                    0
                ]

            assert set(pool.map(ask, range(40))) == {(200, 3)}
            # Each replica has metrics of its own, so every one that answers here has run both models.
            pages = {server.send("/metrics", **key).text.partition("woodstar_runs_created{")[2][:60] for _ in range(40)}
            assert len(pages) == 2
            write_version(tmp_path, 4)
            patiently(lambda: set(pool.map(ask, range(12))) == {(200, 4)})
        finally:
            serve.shutdown()


def predict(model, source, out, *flags):
    command = [sys.executable, "-m", "woodstar", "predict", model, "--input", source, "-o", out, "--keep", "id", *flags]
    return subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)


def finished(job):
    notes = job.communicate(timeout=600)[1]
    assert job.returncode == 0, notes
    return notes


def busy_worker(cluster):
    """A process of this cluster that is computing a part."""
    import psutil

    for node in cluster.list_all_nodes():
        for child in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
            try:
                if child.cmdline()[:1] and child.cmdline()[0].startswith("ray::Map"):
                    return child
            except psutil.NoSuchProcess:
                pass
    return None


@pytest.mark.parametrize("kind", ["ranking", "language"])
def test_a_job_that_loses_a_worker_or_is_killed_gives_the_rows_of_one_process(cluster, folder, tmp_path, kind):
    if kind == "ranking":
        model, flags = EXAMPLE / "model.onnx", ()
        rows = ({"id": n, "item": n % 16, "discount": n / 1e6, "viewed": [n % 7] * (n % 4)} for n in range(200_000))
    else:
        model, flags = folder, ("-n", 200, "--ignore-eos", "--seed", 1, "--batch-size", 8)
        rows = ({"id": n, "prompt": f"Count to {n}"} for n in range(400))
    source, alone, out = (tmp_path / f"{name}.jsonl" for name in ("in", "alone", "out"))
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    finished(predict(model, source, alone, *flags))
    flags = *flags, "--ray", cluster.address

    job = predict(model, source, out, *flags)
    patiently(lambda: busy_worker(cluster)).kill()
    finished(job)
    assert out.read_bytes() == alone.read_bytes()

    out.unlink()
    job = predict(model, source, out, *flags)
    patiently(lambda: list(tmp_path.glob(".out.jsonl.parts/*.npz")))
    job.kill()
    job.communicate()
    assert (job.returncode, out.exists()) == (-signal.SIGKILL, False)
    assert "Resuming" in finished(predict(model, source, out, *flags))
    assert (out.read_bytes() == alone.read_bytes(), (tmp_path / ".out.jsonl.parts").exists()) == (True, False)


def test_a_bad_row_on_the_cluster_is_one_message(cluster, tmp_path):
    (tmp_path / "in.csv").write_text("id,item,discount,viewed\n1,1,0,1\n2,99,0,1\n")
    job = predict(EXAMPLE / "model.onnx", tmp_path / "in.csv", tmp_path / "out.csv", "--ray", cluster.address)
    notes = job.communicate(timeout=300)[1]
    assert (job.returncode, "in.csv, row 3: " in notes, "Traceback" in notes) == (1, True, False), notes
