"""The options that several commands share. A group's fields are named as the Python API's keywords."""

import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typer import Argument, Option

from woodstar.cli.checks import (
    check_cpus,
    check_number,
    check_object,
    check_quant,
    check_size,
    check_stops,
    check_text,
    read_cpus,
)

if TYPE_CHECKING:
    from woodstar.llm import LLM
    from woodstar.llm.options import GenerationOptions
    from woodstar.ranking.ranker import Ranker
    from woodstar.ranking.recipe import Recipe

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A GGUF file, a bundle, a Hugging Face folder, or a hub name: owner/name[@revision][:Q4_K_M].",
    ),
]
RankingModel = Annotated[
    str, Argument(metavar="MODEL", help="An ONNX file, a SavedModel folder, a frozen GraphDef, or a bundle.")
]
OpsFiles = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="A Python file that defines ops for a ranking model. May be repeated."),
]
DisabledPasses = Annotated[
    list[str] | None,
    Option("--disable-pass", metavar="NAME", help="Compile without this pass; --explain names them. May be repeated."),
]
SampleRows = Annotated[
    str | None, Option("--input", metavar="FILE", help="Rows for a ranking model, in a format that predict reads.")
]
Threads = Annotated[
    int | None, Option("--threads", "-t", min=1, metavar="N", help="By default, one for each physical core.")
]
SignatureName = Annotated[str | None, Option(metavar="NAME", help="A ranking model's; by default serving_default.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
System = Annotated[str | None, Option(metavar="TEXT", callback=check_text, help="The system message.")]
Quant = Annotated[
    str,
    Option(
        metavar="RECIPE",
        callback=check_quant,
        help="original, mixed, or a name such as q4_k_m. auto is q8_0 for Hugging Face weights, and keeps a GGUF's.",
    ),
]
ContextLength = Annotated[
    int | None, Option(min=1, metavar="N", help="The most tokens in a sequence. By default, the model's limit.")
]
KvType = Annotated[Literal["f16", "f32", "q8_0"], Option(case_sensitive=False, help="The KV cache's type.")]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", callback=check_size, help="A bound on the process's memory, such as 600M, 1.5GB or 4GiB."),
]
BatchTokens = Annotated[int, Option(min=1, metavar="N", help="The most tokens in one step.")]
ExpertsPerToken = Annotated[
    int | None, Option(min=1, metavar="K", help="How many experts each token uses, in place of the model's number.")
]
Tokenizer = Annotated[
    str | None, Option(metavar="SOURCE", help="Take the vocabulary from this file, folder or hub name.")
]
ChatTemplate = Annotated[str | None, Option(metavar="FILE", help="A Jinja template, in place of the model's own.")]
RoutingFile = Annotated[
    str | None,
    Option("--routing-file", metavar="FILE", help="Start a pool with the experts that `inspect --routing` saved."),
]


@dataclass(frozen=True)
class TemplateOptions:
    think: Annotated[
        bool | None,
        Option(
            "--think/--no-think",
            help="Have the model reason before it answers, or not. By default, as its template does.",
        ),
    ] = None
    chat_template_kwargs: Annotated[
        str | None,
        Option(
            metavar="JSON",
            callback=check_object,
            help='The template\'s variables, such as {"reasoning_effort": "low"}.',
        ),
    ] = None

    def variables(self) -> dict[str, Any] | None:
        if self == TemplateOptions():
            return None
        variables: dict[str, Any] = json.loads(self.chat_template_kwargs or "{}")
        return variables if self.think is None else variables | {"enable_thinking": self.think}


@dataclass(frozen=True)
class ModelOptions:
    threads: Threads = None
    quant: Quant = "auto"
    context: ContextLength = None
    kv_type: KvType = "f16"
    memory: Memory = None
    routing: RoutingFile = None
    batch_tokens: BatchTokens = 512
    experts_per_token: ExpertsPerToken = None
    tokenizer: Tokenizer = None
    chat_template: ChatTemplate = None
    affinity: Annotated[
        str | None,
        Option(
            metavar="CPUS", callback=check_cpus, help="Keep the threads on these CPUs: a list (0,2-3) or a mask (0x5)."
        ),
    ] = None
    pin_memory: Annotated[bool, Option("--pin-memory", help="Lock the weights in RAM.")] = False
    speculate: Annotated[
        Literal["ngram"] | None, Option(help="Guess tokens ahead from the text so far. It changes no answer.")
    ] = None

    def load(self, model: str) -> "LLM":
        from woodstar.llm.internals import require_decoder

        return require_decoder(self.load_any(model))

    def load_any(self, model: str) -> "LLM":
        """It may be an encoder."""
        from woodstar.llm import LLM

        keywords: dict[str, Any] = asdict(self) | {"affinity": read_cpus(self.affinity)}
        return LLM(model, **keywords)


@dataclass(frozen=True)
class RankingOptions:
    ops: OpsFiles = None
    patterns: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="A Python file that defines patterns to fuse in a ranking model. May be repeated."),
    ] = None
    table_type: Annotated[
        Literal["auto", "f16", "int8"],
        Option(
            case_sensitive=False, help="How to store a ranking model's embedding tables. auto keeps the model's type."
        ),
    ] = "auto"
    disabled: DisabledPasses = None

    def recipe(self) -> "Recipe":
        from woodstar.ranking.recipe import Recipe, read_patterns
        from woodstar.ranking.user_ops import read_ops

        return Recipe(
            read_ops(self.ops or ()), read_patterns(self.patterns or ()), self.table_type, self.disabled or ()
        )

    def load(self, model: str, threads: int | None = None) -> "Ranker":
        from woodstar.ranking.ranker import Ranker

        return Ranker(model, self.recipe(), threads=threads)


@dataclass(frozen=True)
class SamplingOptions:
    """None leaves the choice to the model's generation config."""

    max_tokens: Annotated[
        int | None, Option("--max-tokens", "-n", min=0, metavar="N", help="The most new tokens in an answer.")
    ] = None
    temperature: Annotated[
        float | None, Option(min=0, metavar="T", callback=check_number, help="0 always takes the likeliest token.")
    ] = None
    top_k: Annotated[int | None, Option(min=0, metavar="K", help="Draw from the K likeliest tokens; 0 is all.")] = None
    top_p: Annotated[
        float | None,
        Option(
            min=0, max=1, metavar="P", callback=check_number, help="Draw from the likeliest tokens that add up to P."
        ),
    ] = None
    min_p: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="P",
            callback=check_number,
            help="Draw from tokens at least P times as likely as the best.",
        ),
    ] = None
    repetition_penalty: Annotated[
        float | None,
        Option(
            min=0, metavar="X", callback=check_number, help="Above 1, discourages tokens that have already appeared."
        ),
    ] = None
    seed: Annotated[int | None, Option(min=0, metavar="N", help="Makes sampling repeatable.")] = None
    stop: Annotated[
        list[str] | None,
        Option(metavar="TEXT", callback=check_stops, help="End an answer at this text. May be repeated."),
    ] = None
    ignore_eos: Annotated[bool, Option("--ignore-eos", help="Go on past the model's end tokens.")] = False

    def keywords(self) -> "GenerationOptions":
        return cast("GenerationOptions", asdict(self))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and hand the command the filled dataclass."""
    parameters = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in parameters if isinstance(p.annotation, type) and is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flattened(**given: Any) -> None:
        filled = {name: group(**{field: given.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**given, **filled)

    flat = [
        option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in parameters
        for option in (fields[parameter.name].values() if parameter.name in groups else (parameter,))
    ]
    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {option.name: option.annotation for option in flat}
    return flattened
