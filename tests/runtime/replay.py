"""Builds replay.c for another CPU or with a sanitizer, and runs plans through it."""

import io
import os
import shutil
import struct
import subprocess
from math import prod
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.harness import Runner
from woodstar.errors import WoodstarError
from woodstar.runtime.plan import DTYPES

ROOT = Path(__file__).parents[2]
ELEMENTS = list(DTYPES.values())
BUILDS = {
    "arm64": [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
    ],
    "simde": ["-DWS_AVX512_OVER_SIMDE=ON"],
    "address": [
        "-DCMAKE_C_FLAGS=-fsanitize=address,undefined -fno-sanitize-recover=all",
        "-DCMAKE_C_FLAGS_RELEASE=-O1",
    ],
    "thread": ["-DCMAKE_C_FLAGS=-fsanitize=thread", "-DCMAKE_C_FLAGS_RELEASE=-O1"],
}


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def build(name):
    folder = ROOT / "build" / name
    common = ["-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", "-DWS_PYTHON=OFF", "-DWS_REPLAY=ON", "-DWS_WERROR=ON"]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *common, *BUILDS[name]], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "replay"], check=True)
    return folder / "replay"


def numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def blob(data):
    return numbers(len(data)) + data


def tensors(arrays):
    described = (numbers(ELEMENTS.index(a.dtype), a.ndim, *a.shape) + contents(a) for a in arrays)
    return numbers(len(arrays)) + b"".join(described)


def contents(array):
    return b"".join(map(blob, array.flat)) if array.dtype == object else blob(array.tobytes())


def read_tensor(file):
    def number():
        return struct.unpack("<q", file.read(8))[0]

    dtype, shape = ELEMENTS[number()], [number() for _ in range(number())]
    if dtype.kind == "O":
        return np.array([file.read(number()) for _ in range(prod(shape))], object).reshape(shape)
    return np.frombuffer(file.read(number()), dtype).reshape(shape)


class Replayer(Runner):
    def __init__(self, level, command):
        super().__init__(level)
        self.command = command

    def replay(self, plan, weights, threads, mode, request, outputs):
        head = blob(plan) + numbers(len(weights)) + b"".join(blob(weight.tobytes()) for weight in weights)
        # replay.c does not free its requests, and TSan would sleep for a second at every exit.
        environment = {
            "PATH": os.environ["PATH"],
            "ASAN_OPTIONS": "detect_leaks=0",
            "TSAN_OPTIONS": "atexit_sleep_ms=0",
        }
        command = [*self.command, self.level, str(threads), mode]
        done = subprocess.run(command, input=head + request, capture_output=True, env=environment, check=False)
        if done.returncode == 3:
            raise WoodstarError(done.stderr.decode(errors="replace"))
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        offset = 0
        for out in outputs:
            out[...] = np.frombuffer(done.stdout, out.dtype, out.size, offset).reshape(out.shape)
            offset += out.nbytes
        return done.stdout

    def outputs(self, plan, weights, inputs, threads, code=None):
        image, offsets = code or (b"", [])
        request = blob(image) + blob(numbers(*offsets)) + tensors(inputs)
        file = io.BytesIO(self.replay(plan, weights, threads, "call", request, []))
        return [read_tensor(file) for _ in range(struct.unpack("<q", file.read(8))[0])]

    def run(self, plan, weights, inputs, outputs, threads):
        self.replay(plan, weights, threads, "run", tensors(inputs) + tensors(outputs), outputs)

    def steps(self, plan, weights, kv_type, steps, width, threads):
        results = [np.empty((sum(len(ids) for _, ids in step), width), np.float32) for step in steps]
        request = [numbers(len(steps))]
        for step, logits in zip(steps, results, strict=True):
            pieces = (numbers(n) + blob(np.asarray(ids, np.int32).tobytes()) for n, ids in step)
            request += [numbers(len(step)), *pieces, tensors([logits])]
        self.replay(plan, weights, threads, kv_type, b"".join(request), results)
        return results
