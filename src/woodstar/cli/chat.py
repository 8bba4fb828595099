"""`woodstar chat`"""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from woodstar.cli import answers, output
from woodstar.cli.options import (
    DEFAULT_MODEL,
    Model,
    ModelOptions,
    SamplingOptions,
    System,
    TemplateOptions,
    with_option_groups,
)
from woodstar.cli.prompts import STANDARD_INPUT, read_lines, require_short
from woodstar.errors import WoodstarError
from woodstar.progress import note

if TYPE_CHECKING:
    from collections.abc import Callable

    from woodstar.llm import LLM, Piece
    from woodstar.llm.conversation import Conversation

QUOTES = '"""'
HELP = f"""\
/clear  forgets the conversation
/exit   leaves, as does Ctrl-D
Ctrl-C  stops an answer
{QUOTES}     begins and ends a message of several lines"""

app = Typer()


@app.command()
@with_option_groups
def chat(
    model: Model = DEFAULT_MODEL,
    *,
    system: System = None,
    template: TemplateOptions,
    stats: Annotated[bool, Option("--stats", help="Report the speed after each answer.")] = False,
    sampling: SamplingOptions,
    loading: ModelOptions,
) -> None:
    """Talk with a model.

    If standard input is not a terminal, each of its lines is a message.
    """
    variables = template.variables()
    with loading.load(model) as llm:
        from woodstar.llm import internals
        from woodstar.llm.conversation import Conversation

        if not internals.has_chat_template(llm):
            raise WoodstarError(
                f"{internals.name(llm)} has no chat template. "
                "Choose an instruction-tuned model, give one with --chat-template, or use `run --raw`."
            )
        answers.note_if_no_switch(llm, template.think)
        session = _Session(llm, Conversation(llm, system, sampling.max_tokens, variables), sampling, stats)
        if os.isatty(0):
            note(f"{internals.name(llm)}: {answers.describe_engine(llm)}. /help lists the commands; Ctrl-D leaves.")
            session.serve_person()
        else:
            session.serve_script()


class _Session:
    def __init__(self, llm: "LLM", conversation: "Conversation", sampling: SamplingOptions, stats: bool) -> None:
        self.llm, self.conversation, self.sampling, self.stats = llm, conversation, sampling, stats

    def serve_person(self) -> None:
        """No mistake and no Ctrl-C costs a person their conversation."""
        with suppress(ImportError):
            import readline  # noqa: F401 (importing it gives `input` editing and history)

        while True:
            try:
                if not self._take_turn(_ask):
                    return
                note("")
            except KeyboardInterrupt:
                note("\n(Ctrl-D or /exit leaves.)")
            except WoodstarError as error:
                note(str(error))

    def serve_script(self) -> None:
        lines = read_lines()
        while self._take_turn(lambda prompt: next(lines, None)):
            pass

    def _take_turn(self, read_line: "Callable[[str], str | None]") -> bool:
        """False once the user has left."""
        message = _read_message(read_line)
        match message and message.strip():
            case None | "/exit" | "/quit" | "/bye":
                return False
            case "/help" | "/?":
                note(HELP)
            case "/clear":
                self.conversation.clear()
                note("The conversation is forgotten.")
            case str(word) if word.startswith("/") and word[1:].isalpha():
                note(f"There is no command {word}.\n{HELP}")
            case _ if message and message.strip():
                self._answer(message)
        return True

    def _answer(self, question: str) -> None:
        if forgotten := self.conversation.make_room(question):
            turns = "turn is" if forgotten == 1 else f"{forgotten} turns are"
            note(
                f"The context of {output.counted(self.llm.context, 'token')} is full, so the oldest {turns} forgotten."
            )
        options: Any = self.sampling.keywords() | {"chat_template_kwargs": self.conversation.variables}
        stream = self.llm.stream(self.conversation.messages(question), **options)
        pieces: list[Piece] = []
        try:
            answers.print_stream(stream, pieces)
        except KeyboardInterrupt:
            note("(Stopped.)")
        if pieces:  # what the user saw is what the model remembers
            self.conversation.record(question, answers.text_of(pieces))
            answers.note_if_cut_off(self.llm, pieces[-1])
            if self.stats and pieces[-1].usage:
                note(answers.describe_usage(pieces[-1].usage))


def _read_message(read_line: "Callable[[str], str | None]") -> str | None:
    line = read_line("> ")
    if line is None or not line.startswith(QUOTES):
        return line
    lines, length = [line.removeprefix(QUOTES)], len(line)
    while not lines[-1].rstrip().endswith(QUOTES) and (line := read_line("… ")) is not None:
        lines.append(line)
        require_short(length := length + len(line) + 1, STANDARD_INPUT)
    return "\n".join(lines).rstrip().removesuffix(QUOTES).strip("\n")


def _ask(prompt: str) -> str | None:
    if not os.isatty(1):  # `input` would put the prompt among the answers
        print(prompt, end="", file=sys.stderr, flush=True)
        prompt = ""
    try:
        return input(prompt)
    except EOFError:
        note("")
        return None
    except UnicodeDecodeError as error:
        raise WoodstarError(f"That line is not {error.encoding} text. Check the terminal's encoding.") from error
