import re

import pytest

from tests.llm.helpers import Steps
from tests.llm.scripted import Script, write_model
from woodstar import LLM
from woodstar.cli import options, output


@pytest.fixture
def sent(monkeypatch):
    """The contents of the messages of each request."""
    requests, stream = [], LLM.stream

    def spy(self, messages, **options):
        requests.append([message["content"] for message in messages])
        return stream(self, messages, **options)

    monkeypatch.setattr(LLM, "stream", spy)
    return requests


def test_turns_build_on_each_other_and_reuse_their_state(woodstar, model, llm):
    result = woodstar("chat", model, "-n", 6, "--system", "S", "--stats", stdin="\ufeffOne\r\n\r\nTwo\r\n".encode())
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": "One"}]
    first = llm.chat(messages, max_tokens=6)
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Two"}]
    assert (result.status, result.out) == (0, f"{first.text}\n{llm.chat(messages, max_tokens=6).text}\n")
    [reused] = re.findall(r"(\d+) more reused", result.err)
    assert int(reused) >= first.usage.prompt_tokens


def test_commands_and_messages_of_several_lines(woodstar, model, sent):
    script = b'One\n/clear\n"""Two\n\n  /exit\n"""\n/typo\n/clear\n/etc/hosts is what?\n/exit\nUnread\n'
    result = woodstar("chat", model, "-n", 2, stdin=script)
    assert sent == [["One"], ["Two\n\n  /exit"], ["/etc/hosts is what?"]]
    assert (result.status, "no command /typo" in result.err) == (0, True)


def test_a_full_context_forgets_the_oldest_turns_but_not_the_system_message(woodstar, model, sent):
    questions = [f"Q{number}" for number in range(20)]
    result = woodstar("chat", model, "-n", 8, "--context", 200, "--system", "S", stdin="\n".join(questions).encode())
    assert (result.status, [len(line) for line in result.out.splitlines()]) == (0, [8] * 20)
    for number, (system, *contents) in enumerate(sent):
        assert (system, contents[::2]) == ("S", questions[number - len(contents) // 2 : number + 1])
    assert len(sent[-1]) > 2
    assert 0 < result.err.count("forgotten") < 10  # not at every turn


def test_an_answer_that_fills_the_context_does_not_end_the_chat(woodstar, model):
    result = woodstar("chat", model, "--context", 64, stdin=b"One\nTwo\n")
    assert (result.status, len(result.out.splitlines()), result.err.count("cut off")) == (0, 2, 2)


def test_a_script_fails_on_a_message_that_cannot_fit(woodstar, model):
    result = woodstar("chat", model, "--context", 64, stdin=b"x" * 100)
    assert (result.status, result.out) == (1, "")
    assert "the context is 64" in result.err


def test_a_person_survives_mistakes_and_ctrl_c(woodstar, model, sent, monkeypatch):
    typed = iter(["One", "x" * 300, KeyboardInterrupt(), "Two", EOFError()])

    def type_line(prompt):
        if isinstance(line := next(typed), BaseException):
            raise line
        return line

    monkeypatch.setattr("os.isatty", lambda descriptor: descriptor == 0)
    monkeypatch.setattr("builtins.input", type_line)
    result = woodstar("chat", model, "-n", 3, "--context", 200)
    assert (result.status, sent) == (0, [["One"], ["One", result.out[:3], "Two"]])
    assert "Send a shorter one" in result.err


@pytest.mark.parametrize("while_printing", [False, True])
def test_ctrl_c_keeps_the_conversations_state(woodstar, model, llm, monkeypatch, while_printing):
    own, write, written = LLM(model), output.write, []

    def interrupt_a_step(number):
        if number == 3 and not while_printing:
            raise KeyboardInterrupt

    def interrupt_printing(text):
        write(text)
        written.append(text)
        if len(written) == 3 and while_printing:
            raise KeyboardInterrupt

    Steps(own, before=interrupt_a_step)
    monkeypatch.setattr(output, "write", interrupt_printing)
    monkeypatch.setattr(options.ModelOptions, "load", lambda *_: own)
    typed = iter(["One", "Two", "/exit"])
    monkeypatch.setattr("os.isatty", lambda descriptor: descriptor == 0)
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    result = woodstar("chat", model, "-n", 6, "--stats")

    messages = [{"role": "user", "content": "One"}]
    first = llm.chat(messages, max_tokens=3)
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Two"}]
    assert (result.status, result.out) == (0, f"{first.text}\n{llm.chat(messages, max_tokens=6).text}\n")
    assert re.findall(r"(\d+) more reused", result.err) == [str(first.usage.prompt_tokens + 2)]


@pytest.mark.parametrize("command", ["run", "chat"])
@pytest.mark.parametrize(
    ("says", "out", "err"),
    [
        ("<think>\nLet me see.\n</think>\n\nBlue.", "Blue.\n", "Thinking: Let me see.\n\n"),
        ("<think>\nLet me", "", "Thinking: Let me\n"),
    ],
)
def test_reasoning_goes_to_stderr(woodstar, tmp_path, monkeypatch, command, says, out, err):
    thinker = LLM(write_model(tmp_path / "thinker"))
    Script(thinker).says = says
    monkeypatch.setattr(options.ModelOptions, "load", lambda *_: thinker)
    result = woodstar(command, "thinker", stdin=b"Colour?")
    assert (result.status, result.out, result.err.partition("Prompt:")[0]) == (0, out, err)


@pytest.mark.parametrize("command", ["run", "chat"])
def test_thinking_can_be_turned_on_and_off(woodstar, model, tmp_path, monkeypatch, command):
    assert "no switch for thinking" in woodstar(command, model, "--no-think", "-n", "1", stdin=b"Hi").err
    assert woodstar("run", model, "--raw", "--think", "-p", "Hi").status == 2
    folder = write_model(tmp_path / "thinker")
    for flags, ending in (
        ([], "assistant\n"),
        (["--think"], "<think>\n"),
        (["--no-think", "--chat-template-kwargs", '{"enable_thinking": true}'], "<think></think>"),
        (["--chat-template-kwargs", '{"enable_thinking": false}'], "<think></think>"),
    ):
        script = Script(thinker := LLM(folder))
        script.says = "Blue."
        monkeypatch.setattr(options.ModelOptions, "load", lambda *_, llm=thinker: llm)
        result = woodstar(command, "thinker", *flags, stdin=b"Colour?")
        assert result.status == 0 and "no switch" not in result.err and script.prompts[-1].endswith(ending)
