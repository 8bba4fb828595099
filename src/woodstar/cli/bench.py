"""`woodstar bench`"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Option, Typer

from woodstar.cli import answers, output
from woodstar.cli.checks import refuse_for
from woodstar.cli.options import Json, ModelOptions, RankingOptions, SampleRows, SignatureName, with_option_groups

if TYPE_CHECKING:
    from woodstar.llm.bench import Speed

app = Typer()


@app.command()
@with_option_groups
def bench(
    invocation: Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A language model, or a ranking model.")],
    *,
    prompt_tokens: Annotated[int, Option(min=0, metavar="N", help="The prompt's length; 0 leaves prompts out.")] = 512,
    decode_tokens: Annotated[
        int, Option("--max-tokens", "-n", min=0, metavar="N", help="How many tokens to decode; 0 leaves decoding out.")
    ] = 128,
    depth: Annotated[int, Option(min=0, metavar="N", help="Decode after this many tokens.")] = 0,
    sequences: Annotated[int, Option(min=1, max=1024, metavar="N", help="Decode this many sequences together.")] = 1,
    repetitions: Annotated[int, Option("--repetitions", "-r", min=1, metavar="N", help="Runs of each part.")] = 3,
    as_json: Json = False,
    loading: ModelOptions,
    sample: SampleRows = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="The most rows in a request; by default 256.")
    ] = None,
    signature: SignatureName = None,
    profile: Annotated[bool, Option("--profile", help="Show where a ranking model's time goes.")] = False,
    compiling: RankingOptions,
) -> None:
    """Measure a model's speed.

    That is a language model's prompt and decode speed on random tokens, or a ranking model's latency.
    """
    from woodstar.store.source import is_language_model, is_ranking_model

    if is_ranking_model(model) or (sample and not is_language_model(model)):
        from woodstar.cli.ranking_reports import bench_ranking

        refuse_for(
            invocation, "ranking", "prompt_tokens", "decode_tokens", "depth", "sequences", ModelOptions, but="threads"
        )
        with compiling.load(model, loading.threads) as program:
            bench_ranking(
                program,
                sample,
                batch_size=batch_size,
                signature=signature,
                repetitions=repetitions,
                profile=profile,
                as_json=as_json,
            )
        return
    if is_language_model(model):  # or else loading says what is wrong with the name
        refuse_for(invocation, "language", "sample", "batch_size", "signature", "profile", RankingOptions)
    if not prompt_tokens and not decode_tokens:
        raise BadParameter("with both at 0 there is nothing to measure.", param_hint="'--prompt-tokens' and '-n'")
    from woodstar.llm.bench import measure

    with loading.load(model) as llm:
        speeds = measure(
            llm,
            prompt_tokens=prompt_tokens,
            decode_tokens=decode_tokens,
            depth=depth,
            sequences=sequences,
            repetitions=repetitions,
        )
        facts, engine = answers.engine_facts(llm), answers.describe_engine(llm)

    if as_json:
        prompt = _as_json(speeds.prompt, tokens=prompt_tokens)
        decode = _as_json(speeds.decode, tokens=decode_tokens, depth=depth, sequences=sequences)
        output.write_json(facts | {"prompt": prompt, "decode": decode})
        return
    decoding = f"Decode {decode_tokens:,}"
    decoding += (f" at depth {depth:,}" if depth else "") + (f", {sequences} sequences" if sequences > 1 else "")
    rows = [
        (name, *(f"{rate:,.1f}" for rate in (speed.median, min(speed.rates), max(speed.rates))))
        for name, speed in ((f"Prompt of {prompt_tokens:,}", speeds.prompt), (decoding, speeds.decode))
        if speed
    ]
    output.write(f"{facts['model']}: {engine}, {output.counted(repetitions, 'run')}\n")
    output.write_table([("Tokens/s", "Median", "Slowest", "Fastest"), *rows], right=(1, 2, 3))


def _as_json(speed: "Speed | None", **settings: int) -> dict[str, object] | None:
    return {**settings, "tokens_per_second": speed.median, "runs": speed.rates} if speed else None
