"""C programs that know only the header."""

import ctypes
import io
import os
import re
import struct
import subprocess
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import woodstar
from tests.bundle.forging import forged, sections_of, with_older_plan
from tests.bundle.make_fixtures import FIXTURES, HELLO, REQUEST, language_model, ranking_model
from tests.bundle.programs import PREFIX, ROOT, TARGETS, WARNINGS, call, compiled, config, installed, on, runner_on
from tests.families.cases import PHI3_LONG
from tests.ranking.cases import assert_matches, load_npz, zoo_folder
from tests.ranking.onnx_text import EXAMPLE, reference
from tests.runtime.replay import blob, numbers, read_tensor, require, tensors
from tests.saved_models.graphs import ARCHIVE, TYPES, constant, model_in, node, placeholder, shape
from tests.tiny_models import tiny_model
from woodstar.formats.bundle import VERSION
from woodstar.formats.tensorflow_schema import MESSAGES

HERE = ROOT / "tests/bundle"
STALE = 8
ZOO = "din din_onnx dlrm dlrm_dynamo mmoe multihot wide_deep wide_deep_example wide_deep_v1".split()  # noqa: SIM905


@on("host", "address", "thread", "clang", "musl", "arm-glibc")
def test_the_edges_of_each_call(target, bundle, large, llm, tmp_path):
    done = call(*compiled(target, HERE / "calls.c", tmp_path), bundle, large, FIXTURES / "ranking-1.wsb", cwd=tmp_path)
    found, expected = (
        np.frombuffer(done.stdout, np.float32).reshape(150, -1),
        llm.logits([(7 * i * i + i) % 256 for i in range(150)]),
    )
    if target in ("musl", "arm-glibc"):  # another libm rounds RoPE's angles otherwise, and then int8 may too
        assert np.median(np.abs(found - expected)) < 0.02
    else:
        assert_array_equal(found, expected)


@on("host", "address")
def test_snapshots_and_long_sequences(target, tmp_path):
    program = compiled(target, HERE / "resuming.c", tmp_path)
    asked = [(0, 95), (0, 105), (0, 500), (1, 500), (2, 500), (2, 500)]
    prompts = [[(7 * i * i + i + (i >= 200) * ending) % 256 for i in range(count)] for ending, count in asked]
    for model, second in (tiny_model("qwen3_5"), 0), (tiny_model("phi3", **PHI3_LONG), 200):
        woodstar.compile(model.write_gguf(tmp_path / "m.gguf"), output=tmp_path / "m.wsb")
        found = np.frombuffer(call(*program, tmp_path / "m.wsb", cwd=tmp_path).stdout, np.float32).reshape(6, -1)
        assert found[:, 0].tolist() == [0, 0, 0, second, 200, 499]
        llm = woodstar.LLM(tmp_path / "m.wsb")
        assert_array_equal(found[:, 1:], [llm.logits(prompt)[-1] for prompt in prompts])


@on("host", "address")
def test_a_call_that_fails_while_a_sequence_becomes_long_loses_no_token(target, tmp_path):
    woodstar.compile(tiny_model("phi3", **PHI3_LONG).write_gguf(tmp_path / "m.gguf"), output=tmp_path / "m.wsb")
    done = call(*compiled(target, HERE / "crossing.c", tmp_path), tmp_path / "m.wsb", cwd=tmp_path)
    llm, ids = woodstar.LLM(tmp_path / "m.wsb", threads=1), [(7 * i * i + i) % 256 for i in range(105)]
    expected = [llm.logits(ids[:length])[-1] for length in (96, 105, 105)]
    assert_array_equal(np.frombuffer(done.stdout, np.float32).reshape(3, -1), expected)


def test_decoding_allocates_nothing(large, tmp_path):
    wrapped = ",".join(f"--wrap={name}" for name in ("malloc", "calloc", "realloc", "mmap64"))
    program = compiled("host", HERE / "allocations.c", tmp_path, f"-Wl,{wrapped}")
    least = re.search(rb"would do is (\d+) MB", call(*program, large, 1, status=1).stderr)[1]
    for budget in [], [int(least) * 1_000_000]:
        before, during = map(int, call(*program, large, *budget).stdout.split())
        assert (before > 10, during) == (True, 0)
    woodstar.compile(tiny_model("qwen3_5").write_gguf(tmp_path / "m.gguf"), output=tmp_path / "recurrent.wsb")
    assert call(*program, tmp_path / "recurrent.wsb").stdout.split()[1] == b"0"


def scored(program, bundle, inputs, signature=None):
    """The outputs from C, by name."""
    request = numbers(len(inputs)) + b"".join(blob(name.encode()) + tensors([x])[8:] for name, x in inputs.items())
    file = io.BytesIO(call(*program, bundle, *filter(None, [signature]), input=request).stdout)
    signatures = woodstar.Program(bundle).signatures
    return {x.name: read_tensor(file) for x in signatures[signature or "serving_default"].outputs}


def check_cases(program, folder, tmp_path, *, exact):
    woodstar.compile(model_in(folder), output=(bundle := tmp_path / "model.wsb"))
    python, cases = woodstar.Program(model_in(folder)), sorted(folder.glob("inputs_*.npz"))
    assert cases
    for path in cases:
        found, expected = scored(program, bundle, load_npz(path)), python.run(load_npz(path))
        np.testing.assert_equal(found, expected) if exact else assert_matches(found, expected)
        assert_matches(found, load_npz(folder / path.name.replace("inputs", "outputs", 1)))


@pytest.mark.real_models
@on("host", "address", "cortex-a72", "arm-max", "wine")
def test_the_zoos_bundles_give_pythons_scores(target, tmp_path):
    program = compiled(target, HERE / "arrays.c", tmp_path)
    for name in ZOO:
        check_cases(program, zoo_folder(name), tmp_path, exact=target == "host")


def save_with_defaults(folder):
    """y joins the strings a and b, and z is -c. Only a has no default."""
    inputs = {"a": ("object", [None]), "b": ("object", [None]), "c": ("float32", [2])}
    defaults = {"b": np.array(["猫".encode(), b"", b"x"], object), "c": np.float32([1, 2])}
    nodes = [placeholder(name, *kind) for name, kind in inputs.items()]
    nodes += [constant("axis", np.int32(0)), node("y", "ConcatV2", "a", "b", "axis", N={"i": 2}), node("z", "Neg", "c")]

    def ports(kinds):
        return {
            x: {"name": f"{x}:0", "dtype": TYPES[of], "tensor_shape": shape(sizes)} for x, (of, sizes) in kinds.items()
        }

    signature = {
        "inputs": ports(inputs),
        "outputs": ports({"y": inputs["a"], "z": inputs["c"]}),
        "defaults": {name: constant(name, value)["attr"]["value"]["tensor"] for name, value in defaults.items()},
    }
    graph = {"meta_info_def": {"tags": ["serve"]}, "graph_def": {"node": nodes}}
    model = MESSAGES["SavedModel"](meta_graphs=[graph | {"signature_def": {"serving_default": signature}}])
    folder.mkdir()
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


@on("host", "address", "cortex-a72", "wine")
def test_strings_defaults_and_saved_models(target, tmp_path):
    program = compiled(target, HERE / "arrays.c", tmp_path)
    woodstar.compile(save_with_defaults(tmp_path / "model"), output=(bundle := tmp_path / "strings.wsb"))
    a = np.array([b"k\0z", b""], object)
    expected = {"y": np.array([*a, "猫".encode(), b"", b"x"], object), "z": np.float32([-1, -2])}
    assert_matches(scored(program, bundle, {"a": a}), expected)
    assert_matches(
        scored(program, bundle, {"c": np.float32([0, 5]), "b": a[:0], "a": a}), {"y": a, "z": np.float32([0, -5])}
    )
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "golden", filter="data")
    for name in "tables", "numbers_as_text", "text_as_numbers", "examples", "loops":
        check_cases(program, tmp_path / "golden" / name, tmp_path, exact=target == "host")


def build_example(how, source, folder):
    program = folder / "example"
    if how == "cmake":
        (folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.18)\nproject(example C)\nfind_package(woodstar 0.1 REQUIRED)\n"
            + "".join(
                f'add_executable({name} "{source}")\ntarget_link_libraries({name} woodstar::{kind})\n'
                for name, kind in (("example", "shared"), ("other", "static"))
            )
        )
        call("cmake", "-S", folder, "-B", folder, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={config('--prefix')[0]}")
        call("cmake", "--build", folder)
    elif how == "pkg-config":
        require("pkg-config")
        environment = os.environ | {"PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig"}
        call(
            "cc",
            source,
            *call("pkg-config", "--cflags", "--libs", "woodstar", env=environment).stdout.decode().split(),
            "-o",
            program,
        )
    else:
        call("cc", *WARNINGS, source, *config("--cflags", "--libs", *how.split()[1:]), "-o", program)
    return program


@pytest.mark.parametrize(
    "how", ["config", "config --static", "pkg-config", pytest.param("cmake", marks=pytest.mark.slow)]
)
def test_a_program_finds_the_library_and_runs_with_no_environment(how, tmp_path):
    woodstar.compile(EXAMPLE / "model.onnx", output=tmp_path / "model.wsb")
    scores = call(build_example(how, EXAMPLE / "score.c", tmp_path), tmp_path / "model.wsb", env={}).stdout.split()
    expected = list(map(float, (EXAMPLE / "scores.csv").read_text().split()[1:4]))
    assert_allclose(list(map(float, scores)), expected, atol=1e-5)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_the_committed_bundles_run_in_c_after_any_migration(version, tmp_path):
    library, paths = ctypes.CDLL(str(PREFIX / "lib/libwoodstar.so")), {}
    for kind in "language", "ranking":
        paths[kind], model = FIXTURES / f"{kind}-{version}.wsb", ctypes.c_void_p()
        if library.ws_model_load(os.fsencode(paths[kind]), None, ctypes.byref(model)) == STALE:
            woodstar.compile(paths[kind], output=tmp_path / kind)
            paths[kind] = tmp_path / kind
        library.ws_model_free(model)
    drawn = call(*runner_on("host"), paths["language"], "-p", "Hello", "-n", 9, "--temperature", 0, "--ids").stdout
    chat = woodstar.LLM(language_model(tmp_path), threads=1).chat(HELLO, max_tokens=9, temperature=0)
    assert list(map(int, drawn.split())) == chat.token_ids
    found = scored(compiled("host", HERE / "arrays.c", tmp_path), paths["ranking"], REQUEST)
    assert_matches(found, reference(ranking_model(tmp_path))(REQUEST))


def test_the_language_example(bundle, llm, tmp_path):
    said = call(build_example("config", ROOT / "examples/complete.c", tmp_path), bundle, "Why?").stdout.decode()
    assert said == llm.chat([{"role": "user", "content": "Why?"}], max_tokens=64).text + "\n"


def test_the_shared_library_exports_the_header_and_nothing_else():
    declared = re.findall(r"^WS_API .*?\b(ws_\w+)\(", (PREFIX / "include/woodstar.h").read_text(), re.MULTILINE)
    exported = call("nm", "-D", "--defined-only", PREFIX / "lib/libwoodstar.so").stdout.decode().split()[2::3]
    assert sorted(exported) == sorted(declared)


def test_a_damaged_bundle_is_an_error_that_names_it(bundle, tmp_path):
    library, data = ctypes.CDLL(str(PREFIX / "lib/libwoodstar.so")), bundle.read_bytes()
    library.ws_last_error.restype = ctypes.c_char_p
    invalid, damaged, stale = 1, 2, STALE
    huge = struct.pack("<Q", 1 << 62)
    cases = [
        (b"", invalid, "is not a bundle"),
        (b"GGUF" * 99, invalid, "is not a bundle"),
        (data[:40], damaged, "is cut short"),
        (data[:-1], damaged, "is cut short"),
        (data[:8] + b"\2" + data[9:], stale, "of version 2"),
        (with_older_plan(data), stale, "`woodstar compile OLD -o NEW`"),
        *((data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :], damaged, "damaged") for at in range(12, 9000, 97)),
        *((forged(data, None, at, huge), damaged, "") for at in (24, 32, 40, 48, 64, 80, 88)),
        *(
            (forged(data, None, at, b"?"), damaged, name)
            for at, name in ((72, "section 'plan'"), (96, "section 'weights'"))
        ),
        *((forged(data, "weights", at, huge), damaged, "section 'weights'") for at in (0, 8)),
        *((forged(data, "language", at, huge), damaged, "section 'language'") for at in (0, 8, 16, 56)),
    ]
    for contents, status, message in cases:
        (tmp_path / "bad.wsb").write_bytes(contents)
        found = library.ws_model_load(os.fsencode(tmp_path / "bad.wsb"), None, ctypes.byref(ctypes.c_void_p()))
        assert (found, bool(re.search(f"bad.wsb.*{message}", library.ws_last_error().decode()))) == (status, True)


@pytest.mark.slow
@on("host", "address")
def test_forged_numbers_in_any_section_never_crash(target, tmp_path):
    data, random = (FIXTURES / "language-1.wsb").read_bytes(), np.random.default_rng(0)
    runner = [*TARGETS[target].runner, installed(target) / "bin/woodstar-run"]
    sections, statuses = sections_of(data), set()
    for _ in range(60 if target == "host" else 1500):
        name = random.choice(["plan", "plan", "plan", "weights", "language", "chat", None])
        at = 8 * random.integers(3, 9) if name is None else 8 * random.integers(sections[name][1] // 8)
        value = random.choice([0, 1, 2, 3, 5, 31, 64, 4096, 1 << 20, (1 << 31) - 1, -1])
        (tmp_path / "forged.wsb").write_bytes(forged(data, name, at, struct.pack("<q", value)))
        flags = ["-p", "Hi", "-n", "3", "--context", "64", *random.choice(["--memory 1GB", "-t 1"]).split()]
        done = subprocess.run([*runner, tmp_path / "forged.wsb", *flags], capture_output=True, timeout=60)
        assert done.returncode in (0, 1) and not re.search(rb"Sanitizer|runtime error", done.stderr), (
            name,
            at,
            value,
            done.stderr,
        )
        statuses.add(done.returncode)
    assert statuses == {0, 1}
