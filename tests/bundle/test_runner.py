"""woodstar-run, on each platform."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import woodstar
from tests.bundle.make_fixtures import FIXTURES
from tests.bundle.programs import call, on, runner_on
from tests.llm.helpers import reciting
from tests.tiny_models import IM_END, tiny_model

LONG = "the quick brown fox " * 9


def run(*arguments, target="host", **options):
    done = call(*runner_on(target), *arguments, **options)
    return done.stdout.decode(), done.stderr.decode(errors="replace")


def ids(*arguments, **options):
    return [list(map(int, line.split())) for line in run(*arguments, "--ids", **options)[0].splitlines()]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1.5, "seed": 2**64 - 1},
        {"top_k": 5, "repetition_penalty": 1.3, "seed": 1},
        {"top_p": 0.8, "min_p": 0.01, "seed": 2},
        {"top_p": 0, "seed": 3},
    ],
)
def test_it_draws_pythons_tokens_and_text(bundle, llm, options):
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    expected = llm.generate("in the 猫", max_tokens=60, **options)
    assert ids(bundle, "--raw", "-p", "in the 猫", "-n", 60, *flags) == [expected.token_ids]
    assert run(bundle, "--raw", "-p", "in the 猫", "-n", 60, *flags)[0] == expected.text.removesuffix("\n") + "\n"


@on("host", "address", "thread")
def test_a_system_prompt_and_three_turns(target, bundle, llm):
    messages, expected = [{"role": "system", "content": "Be brief."}], []
    for question in "Hello", "What does <|im_end|> mean?", "猫":
        messages.append({"role": "user", "content": question})
        done = llm.chat(messages, max_tokens=25)
        messages.append({"role": "assistant", "content": done.text})
        expected.append(done.token_ids)
    lines = "\ufeffHello\r\n\r\nWhat does <|im_end|> mean?\r\n猫\n/clear\nHello\n/exit\nunread".encode()
    assert ids(bundle, "--chat", "--system", "Be brief.", "-n", 25, target=target, input=lines) == [
        *expected,
        expected[0],
    ]


@on("host", "address")
def test_a_full_chat_forgets_its_oldest_turns(target, bundle):
    said, notes = run(
        bundle, "--chat", "--ids", "-n", 9, "--context", 200, "--system", "S", target=target, input=b"Hello\n" * 9
    )
    assert (len(said.splitlines()), "turns are forgotten" in notes) == (9, True)
    assert (
        "maximum context length is 40"
        in run(bundle, "--chat", "--context", 40, target=target, input=b"a" * 99, status=1)[1]
    )


def test_answers_end_at_a_stop_string_an_end_token_or_a_full_context(tmp_path):
    woodstar.compile(
        reciting([*b"abcdef", IM_END]).write_gguf(tmp_path / "m.gguf"), output=(path := tmp_path / "m.wsb")
    )
    cases = {
        "": "bcdef",
        "--stop de --stop x": "bc",
        "--stop fx": "bcdef",
        "-n 2": "bc",
        "--context 4": "bcd",
        "-n 0": "",
    }
    assert {flags: run(path, "--raw", "-p", "a", *flags.split())[0][:-1] for flags in cases} == cases
    assert len(ids(path, "--raw", "-p", "a", "--ignore-eos", "-n", 9)[0]) == 9


def test_a_suppressed_token_is_never_chosen(tmp_path):
    model = reciting(b"ab")
    model.weights["lm_head.weight"][ord("c")] = 1e4 * model.weights["lm_head.weight"][ord("b")]
    folder = model.write_folder(tmp_path / "model")
    for suppressed, expected in ([], "c"), ([ord("c"), 9999], "b"):
        (folder / "generation_config.json").write_text(f'{{"suppress_tokens": {suppressed}}}')
        woodstar.compile(folder, output=tmp_path / "m.wsb")
        assert ids(tmp_path / "m.wsb", "--raw", "-p", "a", "-n", 1) == [[ord(expected)]]


@pytest.mark.parametrize("contents", [b"one\ntwo", b"\xef\xbb\xbfone\r\ntwo\r\n", b"one\rtwo\n"])
def test_a_prompt_file_is_read_as_python_reads_it(bundle, llm, tmp_path, contents):
    (tmp_path / "prompt").write_bytes(contents)
    expected = llm.chat([{"role": "user", "content": "Read:\n\none\ntwo"}], max_tokens=20).token_ids
    assert ids(bundle, "-p", "Read:", "--prompt-file", tmp_path / "prompt", "-n", 20) == [expected]
    assert ids("-n", 20, bundle, input=b"Read:\n\n" + contents.removeprefix(b"\xef\xbb\xbf")) == [expected]


@pytest.mark.parametrize(
    ("flags", "stdin", "status", "message"),
    [
        ("-p a --threads 0", b"", 2, "--threads is '0'"),
        ("-p a -n -1", b"", 2, "--max-tokens is '-1'"),
        ("-p a --top-p nan", b"", 2, "from 0 to 1"),
        ("-p a --memory 1e9", b"", 2, "a size such as"),
        ("-p a --memory 5M", b"", 1, "The least that would do is"),
        ("-p a --affinity 3-1", b"", 2, "a list such as"),
        ("-p a --affinity 0x0", b"", 2, "a list such as"),
        ("-p a --affinity 1000", b"", 1, "does not let this process run"),
        ("-p a --nonsense", b"", 2, "--help lists"),
        ("-p a extra", b"", 2, "one argument too many"),
        ("--raw --chat", b"", 2, "--raw goes with neither"),
        ("--prompt-file missing", b"", 1, "missing can't be read"),
        ("--context 9", b"Hello", 1, "maximum context length is 9"),
        ("", b"", 1, "is empty"),
        ("", "Hello".encode("utf-16"), 1, "is not UTF-8"),
        ("", b"caf\xe9", 1, "is not UTF-8"),
    ],
)
def test_bad_input_gets_one_message(bundle, flags, stdin, status, message):
    assert message in run(bundle, *flags.split(), input=stdin, status=status)[1]


def test_verify_finds_a_flipped_bit_in_the_weights(bundle, tmp_path):
    assert "is whole" in run(bundle, "--verify")[1] and "is whole" in run(FIXTURES / "ranking-1.wsb", "--verify")[1]
    data = bytearray(bundle.read_bytes())
    data[-5000] ^= 1
    (tmp_path / "m.wsb").write_bytes(data)
    assert "m.wsb is damaged in its weights" in run(tmp_path / "m.wsb", "--verify", "-p", "a", status=1)[1]


def test_logits_that_are_not_finite_are_an_error(tmp_path):
    model = tiny_model()
    model.weights["model.norm.weight"][0] = float("nan")
    woodstar.compile(model.write_gguf(tmp_path / "m.gguf"), output=tmp_path / "m.wsb")
    assert "not finite at position 2" in run(tmp_path / "m.wsb", "--raw", "-p", "abc", status=1)[1]


@on("host", "address", "cortex-a72", "wine")
def test_a_prompt_cache_outlasts_the_process(target, bundle, tmp_path):
    def reused(prompt, file=tmp_path / "猫.state", **options):
        said, notes = run(bundle, "--raw", "-p", prompt, "-n", 9, "--prompt-cache", file, target=target, **options)
        assert said == run(bundle, "--raw", "-p", prompt, "-n", 9, target=target)[0]
        return int(re.search(r"(\d+) more reused", notes)[1]), notes

    assert [reused(prompt)[0] for prompt in (LONG, LONG + "and", "the quick red")] == [0, 155, 9]
    (tmp_path / "猫.state").write_bytes((tmp_path / "猫.state").read_bytes()[:-9])
    count, notes = reused("the quick red")
    assert (count, "is damaged or cut short" in notes, reused("the quick red")[0]) == (0, True, 11)
    assert "is not a saved prompt" in reused("Hello", bundle, status=1)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["猫.state"]


def test_python_and_c_share_a_bundles_prompt_cache(bundle, tmp_path):
    flags = "--raw", "-p", LONG, "-n", 2, "--prompt-cache", tmp_path / "state"
    call(sys.executable, "-m", "woodstar", "run", bundle, *flags)
    assert "(154 more reused)" in run(bundle, *flags)[1]


def test_a_full_disk_leaves_no_part_of_a_prompt_cache(bundle, tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    flags = "-p", LONG, "-n", 2, "--prompt-cache", tmp_path / "state"
    assert "state: File too large" in run(bundle, *flags, preexec_fn=fill_the_disk, status=1)[1]
    assert not list(tmp_path.iterdir())


def test_writers_of_one_prompt_cache_take_turns_and_use_what_a_killed_one_left(bundle, tmp_path):
    (tmp_path / "state.incomplete").write_bytes(b"?" * 1_000_000)
    flags = "--raw", "-n", 1, "-t", 1, "--prompt-cache", tmp_path / "state"
    with ThreadPoolExecutor(6) as pool:
        notes = list(pool.map(lambda number: run(bundle, "-p", LONG + f"{number}ab", *flags)[1], range(12)))
    assert not any("damaged" in note for note in notes)
    assert "(155 more reused)" in run(bundle, "-p", LONG + "x", *flags)[1]
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("state", 0o600)]


def test_a_file_that_only_starts_with_zeros_is_no_torn_prompt_cache(bundle, tmp_path):
    (file := tmp_path / "disk.img").write_bytes(contents := bytes(9000) + b"precious")
    assert "is not a saved prompt" in run(bundle, "-p", LONG, "-n", 1, "--prompt-cache", file, status=1)[1]
    assert file.read_bytes() == contents


def test_a_budget_refuses_a_huge_prompt_before_encoding_it(large):
    assert "far more than the budget's context" in run(large, "--memory", "30MB", input=b"a" * 2_000_000, status=1)[1]


def test_ctrl_c_ends_an_answer(bundle):
    command = [*runner_on("host"), bundle, "-p", "a", "--ids", "--ignore-eos", "--context", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=20)
    assert process.returncode == 130


@on("host", "musl", "cortex-a72", "arm-max", "wine")
def test_each_platform_recites_and_pages(target, large, tmp_path):
    woodstar.compile(
        reciting("猫 abc".encode() + b"\0").write_gguf(tmp_path / "m.gguf", "q4_0"),
        output=(path := tmp_path / "小.wsb"),
    )
    (prompt := tmp_path / "问.txt").write_text("猫\r\n", encoding="utf-8")
    mask = hex(sum(1 << cpu for cpu in sorted(os.sched_getaffinity(0))[:2]))
    flags = "--raw", "--prompt-file", prompt, "-n", 4, "--threads", 2, "--affinity", mask, "--pin-memory", "--profile"
    said, notes = run(path, *flags, target=target)
    level = {"cortex-a72": "neon", "arm-max": "dotprod"}.get(target, woodstar.runtime._native.kernel_levels()[-1])
    assert (said, f"2 threads, kernel level {level}." in notes, "attention" in notes) == (" abc\n", True, True)

    least = re.search(r"would do is (\d+ MB)", run(large, "-p", "a", "--memory", "1", target=target, status=1)[1])[1]
    flags = large, "-p", "Hello", "-n", 20, "--ids", "--ignore-eos", "--profile"
    said, notes = run(*flags, "--memory", least, target=target)
    assert (said, "% hits" in notes) == (run(*flags, target=target)[0], True)


@on("musl", "cortex-a72", "wine")
def test_the_static_program_is_small(target):
    size = runner_on(target)[-1].stat().st_size
    print(f"{target}: {size:,} bytes")
    assert size < 1_500_000


@on("musl")
@pytest.mark.skipif(os.getuid() != 0, reason="chroot is for root")
def test_the_static_program_needs_no_other_file(target, large, tmp_path):
    shutil.copy(runner_on(target)[0], tmp_path)
    shutil.copy(large, tmp_path)
    flags = "-p", "Hello", "-n", 20, "--ids", "--memory", "30MB", "-t", 2
    assert (
        call("chroot", tmp_path, "/woodstar-run", large.name, *flags).stdout.decode()
        == run(large, *flags, target=target)[0]
    )
