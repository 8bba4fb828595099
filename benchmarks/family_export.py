"""Gives llama.cpp the GGUF file that `woodstar quantize` writes of each family's tiny model, and compares logits.

Weights and KV state are f32 in both. The difference is the largest over 300 positions, as a share of the logits'
standard deviation.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import woodstar
from benchmarks import common
from tests.families.cases import PLAIN_CASES, TOKENS, case_model

LIMIT = 0.01


def main() -> None:
    options = common.make_parser(__doc__, list(PLAIN_CASES)).parse_args()
    differences = {}

    def compare(case: str) -> tuple[str, str]:
        with tempfile.TemporaryDirectory() as scratch:
            folder, file, ids, logits = (Path(scratch, name) for name in ("model", "m.gguf", "ids.npy", "logits.npy"))
            case_model(case).write_folder(folder)
            common.run_for_json(
                [sys.executable, "-m", "woodstar", "quantize", folder, "-o", file, "--quant", "f32", "--json"]
            )
            np.save(ids, TOKENS[None])
            flags = "--threads", 1, "--no-flash", "--f32-kv", "--logits", ids, logits
            common.run_for_json(common.peer_command(options, "llama_cpp_peer.py", file, *flags))
            with woodstar.LLM(folder, quant="original", kv_type="f32") as llm:
                ours = llm.logits(TOKENS)
            differences[case] = np.abs(np.load(logits)[0] - ours).max() / ours.std()
        return case, f"{differences[case]:.1e}"

    common.print_table(("Model", "Difference"), map(compare, options.files))
    if far := [case for case, difference in differences.items() if not difference <= LIMIT]:
        raise SystemExit(f"Over {LIMIT}: {', '.join(far)}")


if __name__ == "__main__":
    main()
