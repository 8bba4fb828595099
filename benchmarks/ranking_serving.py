"""What `woodstar serve` adds to `Program.run` for one request, and its throughput with many clients.

HTTP goes through bare sockets, all in one thread, since the clients share the server's cores.
"""

import argparse
import json
import queue
import re
import selectors
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import woodstar
from benchmarks import common
from benchmarks.server_process import Server, started
from woodstar.serve.ranking.schema import MESSAGES
from woodstar.serve.ranking.tensor_protos import fill_proto

PREDICT = "/tensorflow.serving.PredictionService/Predict"
CLIENTS = 1, 8, 64
DATATYPES = {"int64": "INT64", "int32": "INT32", "float32": "FP32"}


def post(path: str, body: bytes, headers: str = "") -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def binary_request(inputs: Mapping[str, Any]) -> bytes:
    tensors = [
        {
            "name": name,
            "shape": x.shape,
            "datatype": DATATYPES[x.dtype.name],
            "parameters": {"binary_data_size": x.nbytes},
        }
        for name, x in inputs.items()
    ]
    head = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([head, *(x.tobytes() for x in inputs.values())])
    return post("/v2/models/m/infer", body, f"Inference-Header-Content-Length: {len(head)}\r\n")


def grpc_request(inputs: Mapping[str, Any]) -> bytes:
    """With tensor_content, as tf.make_tensor_proto writes it."""
    request = MESSAGES["PredictRequest"](model_spec={"name": "m"})
    for name, x in inputs.items():
        fill_proto(tensor := MESSAGES["Tensor"](), x)
        request.inputs[name].CopyFrom(
            MESSAGES["Tensor"](dtype=tensor.dtype, tensor_shape=tensor.tensor_shape, tensor_content=x.tobytes())
        )
    return bytes(request.SerializeToString())


def is_whole(received: bytes) -> bool:
    head, found, body = received.partition(b"\r\n\r\n")
    if found and not head.startswith(b"HTTP/1.1 200"):
        raise SystemExit(f"A request failed: {received[:500]!r}")
    return bool(found) and len(body) == int(re.findall(rb"\ncontent-length: (\d+)", head)[0])


def over_http(server: Server, request: bytes, clients: int, seconds: float) -> list[float]:
    """Each client sends its next request as soon as it has an answer. Returns all their latencies."""
    latencies: list[float] = []
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        connections = [stack.enter_context(server.connect()) for _ in range(clients)]
        states: dict[Any, tuple[float, bytes]] = {}

        def send(connection: socket.socket) -> None:
            states[connection] = time.perf_counter(), b""
            connection.sendall(request)

        end = time.perf_counter() + seconds
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, connection)
            send(connection)
        while states:
            for key, _ in selector.select():
                start, received = states.pop(key.data)
                if not is_whole(received := received + key.data.recv(1 << 16)):
                    states[key.data] = start, received
                    continue
                latencies.append(time.perf_counter() - start)
                if time.perf_counter() < end:
                    send(key.data)
    return latencies


def over_grpc(call: Any, request: bytes, clients: int, seconds: float) -> list[float]:
    if clients == 1:
        return repeated(partial(call, request), seconds)
    done: queue.SimpleQueue[tuple[Any, float]] = queue.SimpleQueue()
    latencies, end, running = [], time.perf_counter() + seconds, 0
    while running or time.perf_counter() < end:
        while running < clients and (start := time.perf_counter()) < end:
            call.future(request).add_done_callback(
                lambda one, start=start: done.put((one, time.perf_counter() - start))
            )
            running += 1
        if running:
            future, latency = done.get()
            future.result()
            latencies.append(latency)
            running -= 1
    return latencies


def repeated(work: Callable[[], object], seconds: float) -> list[float]:
    latencies, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        work()
        latencies.append(time.perf_counter() - start)
    return latencies


def measure(options: argparse.Namespace, server: Server, channel: grpc.Channel) -> None:
    inputs = dict(np.load(options.inputs))
    program = woodstar.Program(options.model, threads=options.threads)
    program.wait()
    columns = json.dumps({"inputs": {name: x.tolist() for name, x in inputs.items()}}).encode()
    ways: dict[str, Callable[[int, float], list[float]]] = {
        "Program.run": lambda _, seconds: repeated(partial(program.run, inputs), seconds),
        "KServe, binary": partial(over_http, server, binary_request(inputs)),
        "gRPC": partial(over_grpc, channel.unary_unary(PREDICT), grpc_request(inputs)),
        "REST, JSON": partial(over_http, server, post("/v1/models/m:predict", columns)),
    }
    medians = {name: [] for name in ways}
    for _ in range(1 + options.rounds):  # the first warms up
        for name, way in ways.items():
            medians[name].append(1000 * statistics.median(way(1, 0.2)))
    added = {name: list(np.subtract(times, medians["Program.run"])[1:]) for name, times in medians.items()}
    rows = ([name, common.with_spread(medians[name][1:], 3), common.with_spread(added[name], 3)] for name in ways)
    common.print_table(["One client", "Median, ms (spread of rounds)", "Added, ms"], rows)

    def loaded(name: str, clients: int) -> list[object]:
        start = time.perf_counter()
        latencies = ways[name](clients, options.seconds)
        rate, (median, worst) = (
            len(latencies) / (time.perf_counter() - start),
            1000 * np.percentile(latencies, [50, 99]),
        )
        return [name, clients, f"{rate:,.0f}", f"{median:.2f}", f"{worst:.2f}"]

    if options.seconds:
        head = ["Protocol", "Clients", "Requests/s", "Median, ms", "99th percentile, ms"]
        common.print_table(head, (loaded(name, clients) for name in list(ways)[1:] for clients in CLIENTS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs", help="an NPZ file with one request's tensors, which are numbers")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9, help="with one client")
    parser.add_argument("--seconds", type=float, default=2, help="for each number of clients")
    given = parser.parse_args()
    print(common.describe_machine(given.threads))
    flags = "--grpc-port", 0, "--workers", given.workers, "--threads", max(1, given.threads // given.workers)
    with (
        tempfile.TemporaryDirectory() as folder,
        started(Path(folder, "log"), f"m={given.model}", *flags) as running,
        running.grpc_channel() as channel,
    ):
        measure(given, running, channel)
