"""The C library, built with CMake alone and used through its installed headers."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.runtime.replay import ROOT, require
from tests.vocab.samples import KINDS, ours, texts
from tests.vocab.training.corpora import prose
from woodstar import Vocab

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Target:
    compiler: str = "cc"
    flags: str = "-O0"
    link: str = ""
    runner: tuple[str, ...] = ()
    system: str | None = None


_ARM = {"compiler": "arm-linux-gnueabihf-gcc", "link": "-static", "runner": ("qemu-arm",)}
TARGETS = {
    "host": Target(),
    "address": Target(flags="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"),
    "thread": Target(flags="-O1 -fsanitize=thread"),
    "musl": Target("musl-gcc", "-O3", "-static -s"),
    "arm32": Target(flags="-O2", system="Linux", **_ARM),
    "arm32-bare": Target(flags="-Os", system="Generic", **_ARM),
}


def on(*names):
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=[] if name == "host" else pytest.mark.emulated) for name in names]
    )


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False, timeout=600, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-4000:]
    return done.stdout.decode()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives the folder that has a target's include/ and lib/."""

    @cache
    def install(name):
        target, folder = TARGETS[name], tmp_path_factory.mktemp(name)
        for program in (target.compiler, *target.runner):
            require(program)
        options = {"C_COMPILER": target.compiler, "C_FLAGS": target.flags, "INSTALL_LIBDIR": "lib"}
        options |= {"SYSTEM_NAME": target.system, "SYSTEM_PROCESSOR": "arm"} if target.system else {}
        settings = [f"-DCMAKE_{key}={value}" for key, value in options.items()]
        run("cmake", "-S", ROOT, "-B", folder / "build", "-DWS_PYTHON=OFF", "-DWS_WERROR=ON", *settings)
        run("cmake", "--build", folder / "build", "--target", "woodstar_vocab")
        run("cmake", "--install", folder / "build", "--component", "vocab", "--prefix", folder)
        return folder

    return install


@pytest.fixture
def compiled(name, installed, tmp_path):
    """Gives the command that runs a source file."""

    def compile(source):
        target, folder, program = TARGETS[name], installed(name), tmp_path / source.stem
        compiler = ["c++", "-std=c++17"] if source.suffix == ".cpp" else [target.compiler, "-std=c11"]
        flags = f"{target.flags} {target.link} -Wall -Wextra -Wpedantic -Werror".split()
        paths = ["-I", folder / "include", "-I", tmp_path, "-L", folder / "lib"]
        run(*compiler, *flags, *paths, source, "-lwoodstar_vocab", "-pthread", "-o", program)
        return [*target.runner, program]

    return compile


def save_all(vocab, folder):
    for name in ("plain.vocab", "plain.vocab.lz4", "plain.h", "packed.lz4.h"):
        vocab.save(folder / name)


@cache
def small_vocab(size=330):
    return Vocab.train([prose(500), " hello" * 50], size=size, special_tokens=["<| end |>"])


@on("address", "arm32", "arm32-bare")
@pytest.mark.parametrize("kind", KINDS)
def test_a_compiled_in_image_gives_pythons_results(kind, compiled, tmp_path):
    vocab = ours(KINDS[kind](), tmp_path)
    save_all(vocab, tmp_path)
    samples = [text.replace("\0", "") for text in (*texts(200, 9, ["<s>", "[SEP]"]), prose(50_000))]
    expected = []
    for text in samples:
        ids = vocab.encode(text, add_special=True, parse_special=True)
        expected.append((ids, vocab.decode(ids)))
    command, stdin = compiled(HERE / "firmware.c"), "".join(text + "\0" for text in samples).encode()
    lines = run(*command, "plain", input=stdin).splitlines()
    assert run(*command, "packed", input=stdin).splitlines() == lines
    rows = [([tuple(map(int, token.split(":"))) for token in line.split("|")[0].split()], line) for line in lines]
    assert [([id for id, _, _ in row], bytes.fromhex(line.split("|")[1]).decode()) for row, line in rows] == expected
    spans = vocab.encode_batch(samples[-1:], add_special=True, offsets=True)  # ASCII, so characters are bytes
    assert [[start, end] for _, start, end in rows[-1][0]] == spans.offsets[0].tolist()


def needs(file):
    """The symbols that a program or a library wants from elsewhere."""
    symbols = [line.split()[-2:] for line in run("nm", file).splitlines() if len(line.split()) > 1]
    defined = {name for kind, name in symbols if kind != "U"}
    return {name.partition("@")[0] for kind, name in symbols if kind == "U" and name not in defined}


@on("host")
def test_an_image_in_memory_needs_no_malloc_threads_or_files(compiled, tmp_path):
    save_all(small_vocab(), tmp_path)
    allowed = r"(__)?(mem[a-z]+|str(len|cmp)|v?s?n?printf|putchar|fputs|fread|libc_start_main|stack_chk_\w+)(_chk)?"
    needed = needs(compiled(HERE / "firmware.c")[-1]) - {"__tls_get_addr", "abort"}
    assert "printf" in " ".join(needed) and not [name for name in needed if not re.fullmatch(allowed, name)]


@on("arm32-bare")
def test_firmware_needs_only_the_memory_functions(name, installed):
    needed = needs(installed(name) / "lib/libwoodstar_vocab.a") - {"_GLOBAL_OFFSET_TABLE_", "strlen"}
    assert "memcpy" in needed
    assert not [
        symbol for symbol in needed if not re.fullmatch(r"mem[a-z]+|__aeabi_(?!read_tp)\w+|__\w+[ds]i2", symbol)
    ]


@on("host", "address", "arm32")
def test_the_edges_of_each_call(compiled, tmp_path):
    save_all(small_vocab(), tmp_path)
    shutil.copy(tmp_path / "plain.vocab", tmp_path / "overwritten.vocab")
    (tmp_path / "empty.vocab").touch()
    for ending in ("vocab", "vocab.lz4"):
        (tmp_path / f"half.{ending}").write_bytes((tmp_path / f"plain.{ending}").read_bytes()[:3000])
    assert run(*compiled(HERE / "calls.c"), cwd=tmp_path) == "ok\n"


@on("host", "address", "thread")
def test_swaps_under_reading_threads(name, compiled, tmp_path):
    paths, count = [tmp_path / "first.vocab", tmp_path / "second.vocab"], 100 if name == "host" else 10_000
    small_vocab().save(paths[0])
    small_vocab(270).save(paths[1])
    report = run(*compiled(HERE / "swaps.cpp"), *paths, count)
    print(report)
    assert report.startswith(f"{count} swaps")


@on("host", "musl")
def test_the_example(name, compiled, tmp_path):
    small_vocab().save(tmp_path / "a.vocab")
    command, samples = compiled(ROOT / "examples/vocab_encode.c"), ["Say hello", "猫"]
    lines = run(*command, tmp_path / "a.vocab", *samples).splitlines()
    assert [list(map(int, line.split())) for line in lines] == list(map(small_vocab().encode, samples))
    if name == "musl":
        print(f"static and stripped: {command[-1].stat().st_size:,} bytes")
        assert command[-1].stat().st_size < 387_000
