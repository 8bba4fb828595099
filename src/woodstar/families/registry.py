"""Which family a model belongs to. A new family is one file and one entry here."""

from woodstar.families.config import Config, read_config
from woodstar.families.deepseek_v3 import DEEPSEEK_V3
from woodstar.families.fields import Fields
from woodstar.families.gemma3 import GEMMA3
from woodstar.families.gemma4 import GEMMA4
from woodstar.families.gemma4_unified import GEMMA4_UNIFIED
from woodstar.families.gpt_oss import GPT_OSS
from woodstar.families.granite import GRANITE
from woodstar.families.granitemoe import GRANITEMOE
from woodstar.families.lfm2 import LFM2
from woodstar.families.llama import LLAMA
from woodstar.families.mistral import MISTRAL
from woodstar.families.mixtral import MIXTRAL
from woodstar.families.olmoe import OLMOE
from woodstar.families.phi3 import PHI3
from woodstar.families.qwen2 import QWEN2
from woodstar.families.qwen2_moe import QWEN2_MOE
from woodstar.families.qwen3 import QWEN3
from woodstar.families.qwen3_5 import QWEN3_5
from woodstar.families.qwen3_5_moe import QWEN3_5_MOE
from woodstar.families.qwen3_moe import QWEN3_MOE
from woodstar.families.smollm3 import SMOLLM3
from woodstar.formats.checkpoint import Checkpoint

FAMILIES = {
    family.name: family
    for family in (
        *(LLAMA, MISTRAL, MIXTRAL, GRANITE, GRANITEMOE, QWEN2, QWEN2_MOE, QWEN3, QWEN3_MOE, OLMOE),
        *(SMOLLM3, PHI3, GEMMA3, GEMMA4, GEMMA4_UNIFIED, GPT_OSS, DEEPSEEK_V3, LFM2, QWEN3_5, QWEN3_5_MOE),
    )
}
MODEL_TYPES = FAMILIES | {other: family for family in FAMILIES.values() for other in family.other_types}

# Tells apart the families that share an architecture's name in GGUF.
FAMILY_KEY = "woodstar.family"
TEXT_ONLY_KEY = "woodstar.text_only"  # it comes from a multimodal model


def config_of(checkpoint: Checkpoint) -> Config:
    """The family and settings that a checkpoint's metadata states."""
    general = Fields(checkpoint.metadata, checkpoint.path)
    general.choice("general.type", ("model",), "model")  # adapters and projectors name an architecture too
    architectures = dict.fromkeys(family.architecture for family in FAMILIES.values())
    architecture = general.choice("general.architecture", architectures)
    keys = Fields(checkpoint.metadata, checkpoint.path, f"{architecture}.")

    names = [family.name for family in FAMILIES.values() if family.architecture == architecture]
    likely = MIXTRAL.name if MIXTRAL.name in names and keys.get("expert_count") else names[0]
    return read_config(FAMILIES[general.choice(FAMILY_KEY, names, likely)], keys, general.under("woodstar."))
