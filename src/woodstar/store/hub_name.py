"""The names of models on the Hugging Face hub."""

import re
from dataclasses import dataclass
from typing import Self

# No part starts with a dot, so none leads out of the folder that it is joined to.
_WORD = r"\w[\w.+-]{0,95}"
_REVISION = rf"{_WORD}(?:/{_WORD})*"
_NAMES = (
    re.compile(rf"(?P<repository>{_WORD}/{_WORD})(?:@(?P<revision>{_REVISION}))?(?::(?P<quant>{_WORD}))?", re.ASCII),
    re.compile(rf"(?P<repository>{_WORD}/{_WORD}):(?P<quant>{_WORD})@(?P<revision>{_REVISION})", re.ASCII),
)
_FILE_ENDINGS = (".gguf", ".safetensors", ".json", ".model", ".vocab", ".lz4", ".tsv", ".txt", ".bin")


@dataclass(frozen=True)
class HubName:
    """`owner/name@revision:quant`. The quant picks a file of a GGUF repository."""

    repository: str
    revision: str = "main"
    quant: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None for what can only be a path, so that a mistyped `models/x.gguf` is never sent to the hub."""
        match = _NAMES[0].fullmatch(text) or _NAMES[1].fullmatch(text)
        if match is None or (text == match["repository"] and text.lower().endswith(_FILE_ENDINGS)):
            return None
        return cls(match["repository"], match["revision"] or "main", match["quant"] and match["quant"].upper())

    def __str__(self) -> str:
        revision = "" if self.revision == "main" else f"@{self.revision}"
        return self.repository + revision + (f":{self.quant}" if self.quant else "")
