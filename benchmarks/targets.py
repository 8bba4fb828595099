"""The benchmarks that have targets, with their arguments. `{NAME}` is a file or a folder in the peers' folder."""

from dataclasses import dataclass
from math import inf

from woodstar.runtime import _native


@dataclass(frozen=True)
class Target:
    """For the figures with this name, alone or before a comma and a file or a load. The longest name that fits wins."""

    name: str
    least: float = -inf
    most: float = inf

    def covers(self, figure: str) -> bool:
        return figure == self.name or figure.startswith(f"{self.name}, ")

    def __str__(self) -> str:
        return f"at least {self.least:g}" if self.most == inf else f"at most {self.most:g}"


def _language_targets() -> list[Target]:
    vnni = _native.kernel_levels()[-1] == "avx512"
    ratios = {
        "llama.cpp": (2.5, 1.5, 2) if vnni else (1.8, 1.2, 1.5),
        "ik": (1.5, 1.15, 1.5) if vnni else (1.1, 1.05, 1.25),
    }
    targets = [Target("batch over llama.cpp", least=1.5)]
    for peer, each in ratios.items():
        for cell, ratio in zip(("prompt", "decode", "deep"), each, strict=True):
            targets += [Target(f"{cell} over {peer}", least=ratio), Target(f"{cell} over {peer}, lowest file", least=1)]
    return targets


_RANKING = {"wide_deep": (10, 3), "multihot": (10, 3), "dlrm": (2, 2), "din": (1.5, 1.1), "mmoe": (1.5, 1.1)}
_ZOO = "--zoo {zoo} --script {make_models.py}"
_ALLOCATOR_TIME = Target("allocator's time over the best peer's", most=1.05)

# By area, and then by the command that follows `python -m benchmarks.`
BENCHMARKS: dict[str, dict[str, list[Target]]] = {
    "language": {
        "speed --peers {.} --ik {ik/bin/llama-bench} --save {.}/rates.json": _language_targets(),
        "bandwidth --peers {.}": [Target("share of the bandwidth", least=0.8)],
        "startup --peers {.}": [
            Target("time to the first token over llama.cpp's", most=1),
            Target("MB beyond the file and the KV cache", most=120),
        ],
        "speculation --peers {.} --rounds 3": [
            Target("speculation on a task that copies", least=1.5),
            Target("speculation on a task that does not copy", least=0.95),
        ],
    },
    "ranking": {
        f"ranking.speed {_ZOO} --python {{venv/bin/python}}": [
            Target(f"{model} at batch {batch} over the fastest peer", least=ratio)
            for model, ratios in _RANKING.items()
            for batch, ratio in zip((1, 256), ratios, strict=True)
        ],
        f"ranking.stream {_ZOO}": [
            Target("share of new shapes that do not wait", least=0.99),
            Target("ms for the slowest new shape", most=50),
        ],
        f"ranking.gains {_ZOO}": [],
    },
    "vocab": {
        "vocab_encoding {texts/english.txt} {texts/chinese.txt} --peer-python {text-venv/bin/python} --rounds 11": [
            Target("ms to open a vocabulary", most=1.2),
            Target("opening over tokenizers", least=125),
            Target("encoding english over the fastest peer", least=1),
            Target("encoding chinese over the fastest peer", least=1.5),
            Target("time for a byte in a piece 16 times as long", most=2),  # n log n would be 1.24, and n² 16
        ],
        "vocab_training {texts/corpus.txt} --peer-python {text-venv/bin/python} --parts speed jobs swap": [
            Target("training time over gigabpe's", most=1),
            Target("training memory over gigabpe's", most=0.5),
        ],
    },
    "allocator": {
        "allocator instructions": [
            Target("instructions for a malloc", most=12),
            Target("instructions for a malloc and its free", most=35),
        ],
        "allocator objects": [_ALLOCATOR_TIME],
        "allocator tensors": [_ALLOCATOR_TIME, Target("MB held after tensors", most=100)],
        "allocator idle --rounds 1": [],
        "allocator suite {mimalloc-bench} {mimalloc-bench/out}": [
            Target("mimalloc-bench over the best peer, Seconds", most=1.05),
            Target("mimalloc-bench over the best peer, Peak MB", most=1.2),
        ],
        "allocator frameworks {venv/bin/python} {small-zoo} --allocators woodstar glibc --rounds 5 --seconds 0.5": [],
    },
}
