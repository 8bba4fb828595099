"""The published models that are tested, a text for them, and where transformers' logits for it are kept."""

from pathlib import Path

MODELS = {"smol": "HuggingFaceTB/SmolLM2-135M-Instruct", "granite": "ibm-granite/granite-3.1-1b-a400m-instruct"}
GOLDEN = Path(__file__).with_name("published_golden.npz")

TEXT = (
    "The lighthouse at the river's mouth was built in 1874 from stone shipped across the bay. For thirty-one years its "
    "keepers logged every passing vessel, and noted the weather at dawn and dusk. When the lamp was made automatic, "
    "the logbooks went to the town library, where anyone may still read them."
)
