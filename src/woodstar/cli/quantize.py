"""`woodstar quantize`"""

import re
from collections import Counter
from math import prod
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, Typer

from woodstar.cli import output
from woodstar.cli.checks import check_number, check_quant, check_size, read_size
from woodstar.cli.options import Json, Threads
from woodstar.progress import note

if TYPE_CHECKING:
    from woodstar.quantize.job import Proposal

app = Typer()

_DEFAULT_RECIPE = "q4_k_m"


@app.command()
def quantize(
    model: Annotated[str, Argument(metavar="MODEL", help="A GGUF file, a Hugging Face folder, or a hub name.")],
    *,
    out: Annotated[str | None, Option("--output", "-o", metavar="OUT.gguf", help="The file to write.")] = None,
    quant: Annotated[
        str | None,
        Option(metavar="RECIPE", callback=check_quant, help="mixed, or one of llama.cpp's names; by default q4_k_m."),
    ] = None,
    size: Annotated[
        str | None,
        Option(
            metavar="SIZE", callback=check_size, help="Choose the best types that fit this size, such as 800M or 4GiB."
        ),
    ] = None,
    calibration: Annotated[
        str | None, Option(metavar="FILE", help="A text to make up for rounding errors on; - is standard input.")
    ] = None,
    calibration_tokens: Annotated[
        int, Option(min=16, max=1 << 22, metavar="N", help="How many of its tokens to use.")
    ] = 16384,
    soft_routing: Annotated[
        bool, Option("--soft-routing", help="Give rarely chosen experts the tokens that nearly chose them.")
    ] = False,
    imatrix: Annotated[
        str | None, Option(metavar="FILE", help="llama.cpp's importance matrix, in place of a text.")
    ] = None,
    tensor_type: Annotated[
        list[str] | None,
        Option(metavar="PATTERN=TYPE", help="A type for the matrices that a regex finds. May be repeated."),
    ] = None,
    ternary_count: Annotated[int, Option(min=0, metavar="N", help="For mixed: the most ternary matrices.")] = 8,
    ternary_gate: Annotated[
        float,
        Option(
            min=0,
            max=1,
            metavar="COSINE",
            callback=check_number,
            help="For mixed: the least cosine of a ternary matrix.",
        ),
    ] = 0.897,
    dry_run: Annotated[bool, Option("--dry-run", help="Show each tensor's type, and write nothing.")] = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Write a smaller model, as a GGUF file that llama.cpp also runs."""
    from woodstar.cli.prompts import name_of, read_prompt
    from woodstar.convert.mixed import Ternary
    from woodstar.quantize.job import Job, Settings
    from woodstar.quantize.workers import working
    from woodstar.runtime.topology import default_threads
    from woodstar.store.sizes import show_size
    from woodstar.store.source import local_path

    ternary = Ternary(ternary_count, ternary_gate)
    for is_wrong, option, problem in (
        (not out and not dry_run, "-o", "name the file to write, or give --dry-run."),
        (quant and size is not None, "--size", "it chooses the types itself, so it does not go with --quant."),
        (quant == "auto", "--quant", "name a recipe."),
        (calibration is not None and imatrix is not None, "--imatrix", "it takes the place of --calibration."),
        (calibration is None and soft_routing, "--soft-routing", "it needs --calibration."),
        (
            calibration is None and calibration_tokens != Settings.tokens,
            "--calibration-tokens",
            "it needs --calibration.",
        ),
        (quant != "mixed" and ternary != Ternary(), "--quant", "the ternary options are for the recipe mixed."),
    ):
        if is_wrong:
            raise BadParameter(problem, param_hint=f"'{option}'")
    settings = Settings(
        recipe=quant or (_DEFAULT_RECIPE if size is None else None),
        size=read_size(size),
        overrides=[_read_override(text) for text in tensor_type or ()],
        ternary=ternary,
        text=None if calibration is None else read_prompt(calibration),
        text_name=name_of(calibration or ""),
        tokens=calibration_tokens,
        soft_routing=soft_routing,
        imatrix=None if imatrix is None else local_path(imatrix),
    )
    path = local_path(out) if out and not dry_run else None
    with working(threads or default_threads()[0]) as each:
        job = Job(model, settings, each)
        if path:
            job.check_output(path)
        proposal = job.propose()
        report = _report(proposal) | {"ternary_divergence": job.ternary_cost(proposal)}
        if path:
            job.write(proposal, path)
    if as_json:
        output.write_json({"model": job.source.name, "output": path and str(path), **report})
    else:
        _show(report, every_tensor=dry_run or size is not None)
    if path:
        note(f"Wrote {path}, {show_size(proposal.size)}.")


def _read_override(text: str) -> tuple[re.Pattern[str], str]:
    from woodstar.formats.encoding import WRITTEN_TYPES

    pattern, _, type_name = text.rpartition("=")
    if not pattern or type_name.lower() not in WRITTEN_TYPES:
        problem = f"{text!r} is not PATTERN=TYPE, with one of {', '.join(WRITTEN_TYPES)}."
        raise BadParameter(problem, param_hint="'--tensor-type'")
    try:
        return re.compile(pattern), type_name.lower()
    except re.error as error:
        raise BadParameter(f"{pattern!r} is no regular expression: {error}.", param_hint="'--tensor-type'") from error


def _report(proposal: "Proposal") -> dict[str, Any]:
    tensors = proposal.result.tensors
    rows = [
        {
            "name": name,
            "shape": x.shape,
            "type": x.type.name,
            "bytes": x.nbytes,
            "reason": proposal.choices[name].reason,
        }
        for name, x in tensors.items()
    ]
    bits = 8 * sum(x.nbytes for x in tensors.values()) / sum(prod(x.shape) for x in tensors.values())
    return {
        "bytes": proposal.size,
        "bits_per_weight": bits,
        "predicted_divergence": proposal.predicted,
        "tensors": rows,
    }


def _show(report: dict[str, Any], *, every_tensor: bool) -> None:
    from woodstar.store.sizes import show_size

    tensors = report["tensors"]
    if every_tensor:
        rows = [(x["name"], x["type"], show_size(x["bytes"]), x["reason"]) for x in tensors if len(x["shape"]) > 1]
        output.write_table([("Tensor", "Type", "Size", "Reason"), *rows], right=(2,))
        output.write("\n")
    counts, sizes = Counter(x["type"] for x in tensors), Counter[str]()
    for tensor in tensors:
        sizes[tensor["type"]] += tensor["bytes"]
    totals = [(name, f"{counts[name]:,}", show_size(size)) for name, size in sizes.most_common()]
    output.write_table([("Type", "Tensors", "Size"), *totals], right=(1, 2))
    output.write(f"\n{show_size(report['bytes'])} in all, {report['bits_per_weight']:.2f} bits for each weight.\n")
    if unfit := sum("do not divide" in x["reason"] for x in tensors):
        output.write(f"In {output.counted(unfit, 'tensor')} the rows do not divide into the wanted type's blocks.\n")
    if report["predicted_divergence"] is not None:
        output.write(f"Predicted KL divergence: {report['predicted_divergence']:.2g}. `woodstar eval` measures it.\n")
    if cost := report["ternary_divergence"]:
        output.write(
            f"The ternary matrices alone cost a KL divergence of {cost['tq2_0']:.2g} on a short text. "
            f"As q4_k they would cost {cost['q4_k']:.2g}.\n"
        )
