"""What the files in fixtures/ were made from. Running this adds any that is missing, and replaces none."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.bundle.programs import call
from tests.tiny_models import tiny_model
from woodstar import Vocab
from woodstar.runtime._native.vocab import VERSION

FIXTURES = Path(__file__).with_name("fixtures")
QUANTIZED = FIXTURES / "quantized-3.gguf"
VOCABULARIES = f"trained-{VERSION}.vocab.lz4", f"trained-{VERSION}.lz4.h", "trained.json", "trained.tsv"
TEXT = 'the rain\tin "Spain" =猫\r\n'


def source_model():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    return tiny_model("mixtral", **sizes, num_hidden_layers=1, num_local_experts=3)


if __name__ == "__main__":
    if not QUANTIZED.exists():
        with TemporaryDirectory() as name:
            folder = source_model().write_folder(Path(name, "tiny"))
            (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 2, "top_k": 5}')
            call(sys.executable, "-m", "woodstar", "quantize", folder, "--quant", "q4_0", "-o", QUANTIZED)
    for path in map(FIXTURES.joinpath, VOCABULARIES):
        if not path.exists():
            Vocab.train([TEXT] * 2, size=275, language="en", special_tokens=["<|end|>"]).save(path)
