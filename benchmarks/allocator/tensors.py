"""Makes and drops NumPy arrays of 64 KB to 64 MB. Prints the seconds, and the MB still held two idle seconds later."""

import json
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

STEPS, LIVE = 1600, 16


def work(seed: int, threads: int) -> None:
    rng = random.Random(seed)
    live = {}
    for step in range(STEPS // threads):
        floats = int(2 ** rng.uniform(16, 26)) // 4
        tensor = np.zeros(floats, np.float32) if step % 4 == 0 else np.ones(floats, np.float32)
        tensor[::512] = 2
        live[rng.randrange(LIVE // threads)] = tensor + 1 if step % 2 else tensor


if __name__ == "__main__":
    threads = int(sys.argv[1])
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads), [threads] * threads))
    seconds = time.perf_counter() - began
    time.sleep(2)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    print(json.dumps({"seconds": seconds, "held_mb": pages * os.sysconf("SC_PAGESIZE") / 1e6}))
