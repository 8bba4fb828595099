"""`woodstar run`"""

import os
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context, Option, Typer

from woodstar.cli import answers, output, profiles
from woodstar.cli.checks import check_text, refuse_given
from woodstar.cli.options import (
    DEFAULT_MODEL,
    Json,
    Model,
    ModelOptions,
    SamplingOptions,
    System,
    TemplateOptions,
    with_option_groups,
)
from woodstar.cli.prompts import STANDARD_INPUT, name_of, read_prompt
from woodstar.errors import WoodstarError
from woodstar.progress import note

app = Typer()


@app.command()
@with_option_groups
def run(
    invocation: Context,
    model: Model = DEFAULT_MODEL,
    *,
    prompt: Annotated[
        str | None, Option("--prompt", "-p", metavar="TEXT", callback=check_text, help="The prompt.")
    ] = None,
    prompt_file: Annotated[
        str | None, Option(metavar="FILE", help="A UTF-8 file with the prompt, or - for standard input. It follows -p.")
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Continue the prompt as it is, with no chat template.")] = False,
    system: System = None,
    template: TemplateOptions,
    profile: Annotated[
        bool, Option("--profile", help="Show each stage's time, GB/s and GOP/s, beside this machine's limits.")
    ] = False,
    check: Annotated[bool, Option("--check", help="Name the first op that gives a value that is not finite.")] = False,
    prompt_cache: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the prompt's state there, and reuse what matches of the last one."),
    ] = None,
    as_json: Json = False,
    sampling: SamplingOptions,
    loading: ModelOptions,
) -> None:
    """Answer one prompt.

    With neither -p nor --prompt-file, the prompt is standard input.
    """
    if raw:
        refuse_given(invocation, "--raw has no chat template.", "system", TemplateOptions)
    text, variables = _gather_prompt(prompt, prompt_file, raw), template.variables()
    if not raw:
        from woodstar.runtime import chat_sandbox

        chat_sandbox.start()
    with loading.load(model) as llm, ExitStack() as extras:
        from woodstar.llm import Piece, internals

        if check:
            from woodstar.llm.watching import checking

            extras.enter_context(checking(llm))
        if prompt_cache is not None:
            from woodstar.llm.saved_prompts import saved_in

            extras.enter_context(saved_in(llm, prompt_cache))
        if not raw and system is None and variables is None and not internals.has_chat_template(llm):
            note(f"{internals.name(llm)} has no chat template, so it will continue the prompt, as with --raw.")
            raw = True
        messages = [] if system is None else [{"role": "system", "content": system}]
        messages.append({"role": "user", "content": text})
        options: Any = sampling.keywords() | {"chat_template_kwargs": variables}
        answers.note_if_no_switch(llm, template.think)

        report = profiles.Report(llm, wanted=profile)
        if as_json:
            with report.recording():
                done = llm.generate(text, **options) if raw else llm.chat(messages, **options)
            rates = zip(
                ("prompt_tokens_per_second", "decode_tokens_per_second"), answers.speeds(done.usage), strict=True
            )
            output.write_json(asdict(done) | dict(rates) | answers.engine_facts(llm) | report.facts())
            return
        pieces: list[Piece] = []
        with report.recording():
            answers.print_stream(llm.stream(text if raw else messages, **options), pieces)
        answers.note_if_cut_off(llm, pieces[-1])
        if usage := pieces[-1].usage:
            note(f"{answers.describe_usage(usage)} {answers.describe_engine(llm)}.")
        report.show()


def _gather_prompt(prompt: str | None, file: str | None, raw: bool) -> str:
    if prompt is None and file is None:
        if os.isatty(0):
            raise BadParameter("give -p TEXT or --prompt-file FILE, or pipe text in.", param_hint="the prompt")
        file = STANDARD_INPUT
    parts = [] if prompt is None else [prompt]
    if file is not None:
        parts.append(read_prompt(file))
        if not parts[-1] or not (raw or parts[-1].strip()):
            raise WoodstarError(f"{name_of(file)} is empty, so there is no prompt. Put one there, or give it with -p.")
    return "\n\n".join(parts)
