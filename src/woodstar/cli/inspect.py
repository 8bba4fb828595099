"""`woodstar inspect`"""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from woodstar.cli import output
from woodstar.cli.checks import check_text, refuse_for, refuse_given
from woodstar.cli.options import (
    BatchTokens,
    ContextLength,
    ExpertsPerToken,
    Json,
    KvType,
    Memory,
    ModelOptions,
    OpsFiles,
    Quant,
    Threads,
    Tokenizer,
)
from woodstar.errors import WoodstarError

if TYPE_CHECKING:
    from woodstar.llm.inspection import Inspection, Needs, Totals

LONGEST_JSON_LIST = 1024  # longer ones are vocabularies
LONGEST_VALUE = 70
DEEPEST_VALUE = 16

app = Typer()


@app.command()
def inspect(
    invocation: Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A language model, or a ranking model.")],
    *,
    every_tensor: Annotated[bool, Option("--tensors", help="List every tensor, not one row for all layers.")] = False,
    quant: Quant = "auto",
    context: ContextLength = None,
    kv_type: KvType = "f16",
    ops: OpsFiles = None,
    routing: Annotated[
        str | None,
        Option(metavar="TEXT", callback=check_text, help="Show which experts this text uses; - is standard input."),
    ] = None,
    saved: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Save that, to warm a pool.")] = None,
    threads: Threads = None,
    memory: Memory = None,
    batch_tokens: BatchTokens = ModelOptions.batch_tokens,
    experts_per_token: ExpertsPerToken = None,
    tokenizer: Tokenizer = None,
    as_json: Json = False,
) -> None:
    """Show what is in a model.

    That is a language model's metadata, tensors and memory needs, or a ranking model's signatures.
    Only a language model's headers are read, unless --routing runs it. A ranking model is compiled.
    """
    from woodstar.store.source import is_language_model, is_ranking_model

    if routing is None:
        running = "threads", "memory", "batch_tokens", "experts_per_token", "tokenizer"
        refuse_given(invocation, "it goes with --routing.", "saved", *running)
    if is_ranking_model(model):
        from woodstar.cli.signatures import show_signatures

        refuse_for(invocation, "ranking", "every_tensor", "quant", "context", "kv_type", "routing")
        show_signatures(model, ops or (), as_json)
        return
    if is_language_model(model):  # or else loading says what is wrong with the name
        refuse_for(invocation, "language", "ops")
    if routing is not None:
        from woodstar.cli.routing import show_routing

        refuse_given(invocation, "it does not go with --routing.", "every_tensor")
        loading = ModelOptions(
            threads, quant, context, kv_type, memory, None, batch_tokens, experts_per_token, tokenizer
        )
        show_routing(model, routing, loading, saved, as_json)
        return

    from woodstar.llm.inspection import inspect_model

    found = inspect_model(model, quant=quant, context=context, kv_type=kv_type)
    if as_json:
        output.write_json(_as_json(found, kv_type))
    else:
        _print_contents(found, every_tensor)
        _print_summary(found, kv_type)
    if isinstance(found.needs, WoodstarError):
        raise found.needs


def _print_contents(found: "Inspection", every_tensor: bool) -> None:
    from woodstar.store.sizes import show_size

    output.write("Metadata\n")
    output.write_table([(_clipped(key), _show_value(value)) for key, value in found.metadata.items()], indent="  ")

    alike = Counter(
        (
            name if every_tensor else re.sub(r"(?<=\.)[0-9]+(?=\.)", "*", name),
            tensor.shape,
            tensor.type.name,
            tensor.nbytes,
        )
        for name, tensor in found.tensors.items()
    )
    tensors = [
        (_clipped(name), f"{count:,}", " x ".join(map(str, shape)), type_name, show_size(count * size))
        for (name, shape, type_name, size), count in alike.items()
    ]
    if not every_tensor:
        tensors.sort()  # so that a name's rows of different types meet
    output.write("\nTensors\n")
    output.write_table([("Name", "Count", "Shape", "Type", "Size"), *tensors], right=(1, 4), indent="  ")

    types = [
        (name, f"{part.tensors:,}", f"{part.parameters:,}", show_size(part.bytes), f"{part.bits_per_weight:.2f}")
        for name, part in found.totals_by_type().items()
    ]
    output.write("\nTypes\n")
    output.write_table([("Type", "Tensors", "Weights", "Size", "Bits each"), *types], right=(1, 2, 3, 4), indent="  ")


def _print_summary(found: "Inspection", kv_type: str) -> None:
    """Last, so that it is what stays on the screen."""
    from woodstar.llm.inspection import add_up
    from woodstar.store.sizes import show_size
    from woodstar.store.space import available_memory

    stored, needs = add_up(found.tensors.values()), found.needs
    rows = [
        ("Model", found.name),
        ("Parameters", f"{stored.parameters:,}"),
        ("Stored", f"{show_size(stored.bytes)} as {found.format}, {stored.bits_per_weight:.2f} bits per weight"),
    ]
    if not isinstance(needs, WoodstarError):
        shape, weights = needs.architecture, needs.weights
        layers = output.counted(shape.layers, "layer")
        rows.append(("Family", f"{shape.family}: {layers} of width {shape.width:,}, {shape.outputs:,} outputs"))
        if shape.experts:
            active = f"{needs.active_parameters:,} parameters"
            rows.append(("Experts", f"{shape.experts_used} of {shape.experts} for each token, which uses {active}"))
        kv_rate = f"{show_size(needs.kv_bytes_per_token)} a token as {kv_type}, taken as it fills"
        total = show_size(weights.bytes + needs.kv_bytes)
        rows += [
            ("Context", output.counted(shape.context, "token")),
            ("Weights", f"{show_size(weights.bytes)} of memory, {weights.bits_per_weight:.2f} bits per weight"),
            ("KV cache", f"{show_size(needs.kv_bytes)} at {output.counted(needs.context, 'token')}; {kv_rate}"),
            ("Memory", f"{total} for both; {show_size(available_memory())} is available"),
        ]
    output.write("\nSummary\n")
    output.write_table(rows, indent="  ")


def _as_json(found: "Inspection", kv_type: str) -> dict[str, object]:
    from woodstar.llm.inspection import add_up

    needs = found.needs
    runs = not isinstance(needs, WoodstarError)
    return {
        "model": found.name,
        "format": found.format,
        **_totals_as_json(add_up(found.tensors.values())),
        "architecture": None if isinstance(needs, WoodstarError) else _architecture_as_json(needs),
        "memory": None if isinstance(needs, WoodstarError) else _memory_as_json(needs, kv_type),
        "problem": None if runs else str(needs),
        "types": {name: _totals_as_json(totals) for name, totals in found.totals_by_type().items()},
        "metadata": _plain(found.metadata),
        "tensors": [
            {"name": name, "shape": tensor.shape, "type": tensor.type.name, "bytes": tensor.nbytes}
            for name, tensor in found.tensors.items()
        ],
    }


def _totals_as_json(totals: "Totals") -> dict[str, object]:
    return {"parameters": totals.parameters, "bytes": totals.bytes, "bits_per_weight": totals.bits_per_weight}


def _architecture_as_json(needs: "Needs") -> dict[str, object]:
    fields = ("family", "context", "layers", "width", "outputs", "experts", "experts_used")
    return {name: getattr(needs.architecture, name) for name in fields} | {"active_parameters": needs.active_parameters}


def _memory_as_json(needs: "Needs", kv_type: str) -> dict[str, object]:
    return {
        "weights_bytes": needs.weights.bytes,
        "kv_bytes": needs.kv_bytes,
        "kv_bytes_per_token": needs.kv_bytes_per_token,
        "kv_type": kv_type,
        "context": needs.context,
    }


def _plain(value: Any, depth: int = 0) -> Any:
    """As strict JSON can hold it. A very long or very deep collection becomes its length."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return value
    if depth > DEEPEST_VALUE or (depth and len(value) > LONGEST_JSON_LIST):
        return {"length": len(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    return [_plain(item, depth + 1) for item in (value if isinstance(value, list) else value.tolist())]


def _show_value(value: Any) -> str:
    if isinstance(value, str):
        return _clipped(value)
    if isinstance(value, float):
        return f"{value:.7g}"  # the digits of an f32
    if hasattr(value, "__len__") and not isinstance(value, Mapping) and len(value) > 8:
        return f"{len(value):,} items: {_clipped(json.dumps(_plain(value[:4]), ensure_ascii=False)[:-1])}, ...]"
    return _clipped(json.dumps(_plain(value), ensure_ascii=False))


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}... ({len(text):,} characters)"
