"""What names and sizes mean."""

import os
from pathlib import Path

import pytest

from woodstar.errors import WoodstarError
from woodstar.store import resolve
from woodstar.store.hub_name import HubName
from woodstar.store.selection import select
from woodstar.store.sizes import parse_size, show_size
from woodstar.store.space import free_disk


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Qwen/Qwen2.5-0.5B", ("Qwen/Qwen2.5-0.5B", "main", None)),
        ("a/b@v1.0", ("a/b", "v1.0", None)),
        ("a/b-GGUF:q4_k_m", ("a/b-GGUF", "main", "Q4_K_M")),
        ("a/b@refs/pr/3:Q8_0", ("a/b", "refs/pr/3", "Q8_0")),
        ("a/b:Q8_0@dev", ("a/b", "dev", "Q8_0")),
        ("a/b:m-f16.gguf", ("a/b", "main", "M-F16.GGUF")),
        ("a/b.gguf:Q8_0", ("a/b.gguf", "main", "Q8_0")),
    ],
)
def test_hub_names(text, parts):
    assert HubName.parse(text) == HubName(*parts) == HubName.parse(str(HubName(*parts)))


@pytest.mark.parametrize(
    "text", ["a", "./a", "../a", "/a/b", "a/b/", "a/b/c", "a/b.GGUF", "a/b@", "a/b@../x", "我/b", "~/b"]
)
def test_what_can_only_be_a_path(text):
    assert HubName.parse(text) is None


GGUFS = [
    "M-7B.Q4_K_M.gguf",
    "M-7B.Q4_K.gguf",
    "M-7B-IQ4_XS.gguf",
    "m-7b-f16.gguf",
    "M-7B-BF16.gguf",
    "mmproj-F16.gguf",
    "M-7B-UD-Q5_K_XL.gguf",
    "M-7B-Q4_0_4_4.gguf",
    "M-7B-Q4_0.gguf",
    "Q6_K/M-00001-of-00002.gguf",
    "Q6_K/M-00002-of-00002.gguf",
    "M-7B-Q8_0.gguf",
    "M-1B-Q8_0.gguf",
    "M-7B-Q2_K-00001-of-00002.gguf",
    "config.json",
]


def chosen(quant, files=GGUFS):
    return select(HubName("a/b", quant=quant), files, Path, weights=True).files


@pytest.mark.parametrize(
    ("quant", "files"),
    [
        (None, ["M-7B.Q4_K_M.gguf"]),
        ("Q4_K", ["M-7B.Q4_K.gguf"]),
        ("Q4_0", ["M-7B-Q4_0.gguf"]),
        ("F16", ["m-7b-f16.gguf"]),
        ("IQ4_XS", ["M-7B-IQ4_XS.gguf"]),
        ("Q5_K_XL", ["M-7B-UD-Q5_K_XL.gguf"]),
        ("UD-Q5_K_XL", ["M-7B-UD-Q5_K_XL.gguf"]),
        ("Q6_K", ["Q6_K/M-00001-of-00002.gguf", "Q6_K/M-00002-of-00002.gguf"]),
        ("M-1B-Q8_0.GGUF", ["M-1B-Q8_0.gguf"]),
    ],
)
def test_a_quant_picks_its_files(quant, files):
    assert list(chosen(quant)) == files


def test_a_lone_gguf_needs_no_quant():
    assert chosen(None, ["model.gguf", "mmproj-model.gguf", "README.md"]) == ("model.gguf",)


@pytest.mark.parametrize(
    ("quant", "files", "message"),
    [
        ("Q3_K", GGUFS, "no GGUF files of type Q3_K. Choose one of .*BF16, IQ4_XS"),
        ("Q8_0", GGUFS, "2 GGUF files of type Q8_0. Choose one of M-1B-Q8_0.gguf, M-7B-Q8_0.gguf, as in"),
        ("Q2_K", GGUFS, "lacks M-7B-Q2_K-00002-of-00002.gguf"),
        (None, ["m-Q8_0.gguf", "m-F16.gguf"], "Choose one of F16, Q8_0, as in a/b:F16"),
        (None, ["config.json", "pytorch_model.bin"], "no model.safetensors and no GGUF file"),
        (None, ["model.safetensors"], "lacks config.json"),
    ],
)
def test_no_file_is_guessed(quant, files, message):
    with pytest.raises(WoodstarError, match=message):
        chosen(quant, files)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return tuple(folder / name for name in names)


def test_a_file_by_any_spelling(tmp_path, monkeypatch):
    [file] = touch(tmp_path, "我的 模型.gguf")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for spelling in (file, file.name, f"./{file.name}", f"~/{file.name}"):
        source = resolve(spelling)
        assert (source.name, source.path, source.files) == (str(file), file, (file,))


def test_a_parent_step_after_a_link_goes_where_the_system_goes(tmp_path):
    real, _ = touch(tmp_path, "disk/m.gguf", "disk/inner/x")
    touch(tmp_path, "m.gguf")
    (tmp_path / "link").symlink_to(tmp_path / "disk" / "inner")
    assert resolve(f"{tmp_path}/link/../m.gguf").path.samefile(real)


def test_a_split_file_depends_on_every_part(tmp_path):
    parts = touch(tmp_path, "m-00001-of-00002.gguf", "m-00002-of-00002.gguf")
    assert resolve(parts[0]).files == parts


def test_a_folder_depends_on_its_model_files_only(tmp_path):
    files = touch(tmp_path, "chat_template.jinja", "config.json", "model.safetensors", "tokenizer.model")
    touch(tmp_path, "README.md", "train.log", "converted.gguf", "checkpoint-1/config.json")
    assert resolve(tmp_path).files == files


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "name is empty"),
        ("models/smoll.gguf", r"models/smoll.gguf does not exist. Did you mean .*/models/smol.gguf\?"),
        ("llama3", "llama3 does not exist. A model is"),
        ("models/smol.gguf/x/y", "does not exist"),
        ("models", "folder of GGUF files. Name one of them, such as .*smol.gguf"),
        ("pipe", "is a pipe or a device"),
        ("x" * 5000, "File name too long"),
        ("a\0b", "does not exist"),
        (Path("owner/name"), "does not exist"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_mistakes(tmp_path, monkeypatch, name, message):
    touch(tmp_path, "models/smol.gguf")
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(WoodstarError, match=message):
        resolve(name)


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 B"), (999, "999 B"), (1000, "1 kB"), (91_727_296, "91.7 MB"), (999_600_000, "1 GB"), (2**40, "1.1 TB")],
)
def test_showing_sizes(size, text):
    assert show_size(size) == text


@pytest.mark.parametrize(
    ("text", "size"), [("600M", 600_000_000), ("1.5GB", 1_500_000_000), ("4 GiB", 4 << 30), ("123", 123), ("2kb", 2000)]
)
def test_reading_sizes(text, size):
    assert parse_size(text, "The size") == size


@pytest.mark.parametrize("text", ["", "-1G", "1,5GB", "GB", "1e9", "4 iB"])
def test_what_is_no_size(text):
    with pytest.raises(WoodstarError, match="not a size"):
        parse_size(text, "The size")


def test_free_disk_of_a_folder_that_is_not_made_yet(tmp_path):
    status = os.statvfs(tmp_path)
    assert 0 < free_disk(tmp_path / "a" / "b") <= status.f_blocks * status.f_frsize
