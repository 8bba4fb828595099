"""Decoding with `speculate="ngram"` against decoding without, in alternating rounds. The answers must be equal."""

import argparse
from collections.abc import Iterator

import woodstar
from benchmarks import common

CODE = '''def merge(left, right):
    """Merge two sorted lists into one sorted list."""
    merged = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    merged.extend(left[i:])
    merged.extend(right[j:])
    return merged
'''
TASKS = {
    "copies": f"Write this function out again, with `merged` renamed to `result`.\n\n```python\n{CODE}```",
    "does not copy": "Explain how the seasons come about, and why they differ between the two hemispheres.",
}


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for file in options.files:
        path = common.model_path(options, file)
        plain, drafting = (woodstar.LLM(path, threads=options.threads, speculate=way) for way in (None, "ngram"))
        cells = []
        for name, task in TASKS.items():
            ratios = []
            for number in range(options.rounds):
                order = (plain, drafting) if number % 2 else (drafting, plain)
                messages = [{"role": "user", "content": task}]
                done = {llm: llm.chat(messages, temperature=0, max_tokens=options.tokens) for llm in order}
                if done[plain].token_ids != done[drafting].token_ids:
                    raise SystemExit(f"Speculation changed an answer of {file}.")
                ratios.append(done[plain].usage.decode_seconds / done[drafting].usage.decode_seconds)
            common.record(f"speculation on a task that {name}, {file}", *ratios)
            cells.append(common.with_spread(ratios))
        yield [file, *cells]


if __name__ == "__main__":
    parser = common.make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=100)
    given = parser.parse_args()
    print(common.describe_machine(given.threads))
    common.print_table(["Speed-up (spread)", *(f"A task that {name}" for name in TASKS)], rows(given))
