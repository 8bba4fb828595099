"""An image as C source, to compile into firmware."""

import re

import numpy as np

_WORDS_PER_LINE = 6


def c_header(stem: str, image: bytes) -> bytes:
    """Words compile several times faster than bytes would, and images are for little-endian CPUs anyway."""
    name = re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_").removesuffix("_vocab")
    name = f"{name}_vocab" if name[:1].isalpha() else f"image_{name}".rstrip("_") + "_vocab"
    size = f"{name.upper()}_SIZE"
    words = [f"{word:#x}," for word in np.frombuffer(image + bytes(-len(image) % 8), "<u8").tolist()]
    lines = [
        f"/* A Woodstar vocabulary. Give {name} and {size} to ws_vocab_open_memory.",
        " * Each file that includes this gets its own copy. */",
        "#pragma once",
        "",
        "#include <stdalign.h>",
        "#include <stdint.h>",
        "",
        f"#define {size} {len(image)}u",
        f"alignas(8) static const uint64_t {name}[] = {{",
        *("".join(words[at : at + _WORDS_PER_LINE]) for at in range(0, len(words), _WORDS_PER_LINE)),
        "};\n",
    ]
    return "\n".join(lines).encode()
