"""Downloads, with the real huggingface_hub against a mock of the hub."""

import json
import os
import random
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest
from huggingface_hub import constants

from tests.faults.damage import DAMAGE
from tests.store.mock_hub import MockHub
from tests.tiny_models import tiny_model
from woodstar import LLM
from woodstar.errors import WoodstarError
from woodstar.store import places, resolve, space, upkeep

WEIGHTS = random.Random(0).randbytes(300_000)
NEEDED = {
    "config.json": b'{"a": 1}',
    "generation_config.json": b'{"b": 2}',
    "tokenizer.json": b'{"c": 3}',
    "chat_template.jinja": b"{{ d }}",
    "model.safetensors": WEIGHTS,
}
UNNEEDED = {"README.md": b"#", "pytorch_model.bin": b"p", "onnx/config.json": b"{}", "consolidated.safetensors": b"c"}


@pytest.fixture
def hub(tmp_path, monkeypatch, cache_path):
    server = MockHub()
    server.push(NEEDED | UNNEEDED)
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "HF_ENDPOINT": server.url,
        "HF_HUB_CACHE": str(tmp_path / "hub 下载"),
        "HF_TOKEN": "mine",
    }.items():
        monkeypatch.setenv(name, value)
    # The library read its variables when it was imported.
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    yield server
    server.stop()


def contents(source):
    return {file.name: file.read_bytes() for file in source.files}


def starts(hub):
    return [start for path, start in hub.sent if path == "model.safetensors"]


def test_only_the_needed_files_come_and_the_needs_are_told_first(hub, capsys):
    source = resolve("owner/name")
    assert (source.name, contents(source)) == ("owner/name", NEEDED)
    assert sorted(path for path, _ in hub.sent) == sorted(NEEDED)
    out, err = capsys.readouterr()
    assert out == ""
    assert err.startswith("Downloading owner/name: 300 kB to ")
    assert "34 kB" in err  # 32,000 weights as q8_0
    assert "of memory" in err


def test_once_here_it_needs_neither_the_network_nor_the_library(hub):
    path, requests = resolve("owner/name").path, hub.requests
    code = "import sys, woodstar.store as s; print(s.resolve('owner/name').path, 'huggingface_hub' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr, hub.requests) == (f"{path} False\n", "", requests)


def test_the_cache_is_shared_with_huggingface_hub(hub):
    folder = os.environ["HF_HUB_CACHE"]
    huggingface_hub.hf_hub_download("owner/name", "model.safetensors", cache_dir=folder)
    source = resolve("owner/name")
    assert starts(hub) == [0]
    found = huggingface_hub.hf_hub_download("owner/name", "config.json", cache_dir=folder, local_files_only=True)
    assert found == str(source.path / "config.json")
    assert huggingface_hub.scan_cache_dir(folder).warnings == []


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_CACHE_HOME": "/x"},
        {"HF_HOME": "~/h", "XDG_CACHE_HOME": "/x"},
        {"HF_HUB_CACHE": "$HOME/c", "HF_HOME": "/h"},
    ],
)
def test_its_place_is_the_one_that_huggingface_hub_chooses(homeless, monkeypatch, variables):
    for name, value in {"HOME": "/home/me", **variables}.items():
        monkeypatch.setenv(name, value)
    theirs = runpy.run_path(constants.__file__)["HF_HUB_CACHE"]
    assert str(places.download_folders()[0]) == theirs


def test_shards_are_those_that_the_index_names(hub):
    index = json.dumps({"weight_map": {"a": "one.safetensors", "b": "parts/two.safetensors"}}).encode()
    files = {"config.json": b"{}", "model.safetensors.index.json": index, "one.safetensors": b"1"}
    hub.push(files | {"parts/two.safetensors": b"2", "stray.safetensors": b"3"})
    assert contents(resolve("owner/name")) == files | {"two.safetensors": b"2"}


def test_a_tokenizer_comes_without_the_weights(hub):
    assert "tokenizer.json" in contents(resolve("owner/name", weights=False))
    assert starts(hub) == []
    assert contents(resolve("owner/name")) == NEEDED


def test_revisions(hub):
    commit = hub.push(NEEDED | {"config.json": b"older"}, branch="refs/pr/1")
    for name in ("owner/name@refs/pr/1", f"owner/name@{commit}"):
        assert contents(resolve(name))["config.json"] == b"older"
    assert contents(resolve("owner/name@main")) == NEEDED
    assert starts(hub) == [0]


def test_a_model_stays_as_it_is_until_it_is_removed_from_the_cache(hub):
    resolve("owner/name")
    hub.push(NEEDED | {"config.json": b"newer"})
    assert contents(resolve("owner/name")) == NEEDED
    upkeep.remove_model("owner/name")
    assert contents(resolve("owner/name"))["config.json"] == b"newer"


def test_a_split_gguf(hub):
    parts = {f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf": bytes([n]) for n in (1, 2)}
    hub.push(parts | {"m-Q4_0.gguf": b"4", "config.json": b"{}"})
    source = resolve("owner/name:q8_0")
    assert (source.name, source.path.name) == ("owner/name:Q8_0", "m-Q8_0-00001-of-00002.gguf")
    assert list(contents(source).values()) == [b"\1", b"\2"]
    assert [path for path, _ in hub.sent] == list(parts)
    source.files[1].unlink()
    assert list(contents(resolve("owner/name:Q8_0")).values()) == [b"\1", b"\2"]


def interrupt(hub):
    hub.budget = 100_000
    with pytest.raises(WoodstarError, match="resumes where it stopped"):
        resolve("owner/name")
    hub.budget = None
    hub.sent.clear()


def test_a_later_run_resumes(hub, capsys):
    interrupt(hub)
    assert contents(resolve("owner/name")) == NEEDED
    assert hub.sent == [("model.safetensors", 100_000)]
    assert "Downloading owner/name: 200 kB" in capsys.readouterr().err


def test_half_a_download_is_no_model_offline(hub):
    interrupt(hub)
    hub.stop()
    with pytest.raises(WoodstarError, match="can't be reached"):
        resolve("owner/name")


def test_what_an_earlier_run_left_is_checked(hub, tmp_path):
    interrupt(hub)
    [part] = tmp_path.rglob("*.incomplete")
    part.write_bytes(bytes(100_000))
    assert contents(resolve("owner/name")) == NEEDED
    assert starts(hub) == [100_000, 0]


def test_a_server_that_ignores_ranges(hub):
    interrupt(hub)
    hub.ignore_ranges = True
    assert contents(resolve("owner/name")) == NEEDED
    assert starts(hub) == [0]


def test_dropped_connections_are_reopened(hub):
    hub.per_connection = 120_000
    assert contents(resolve("owner/name")) == NEEDED
    assert starts(hub) == [0, 120_000, 240_000]


def test_wrong_bytes_are_refused(hub):
    hub.corrupt = True
    with pytest.raises(WoodstarError, match=r"model\.safetensors of owner/name arrived damaged"):
        resolve("owner/name")
    hub.corrupt = False
    assert contents(resolve("owner/name")) == NEEDED


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_file_that_was_cut_later_comes_again(hub, name):
    os.truncate(resolve("owner/name").path / name, 3)
    assert contents(resolve("owner/name")) == NEEDED


def test_two_at_once_fetch_the_weights_once(hub, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: contents(resolve("owner/name")), range(2))) == [NEEDED] * 2
    assert starts(hub) == [0]
    assert list(tmp_path.rglob("*.incomplete")) == []


def test_a_download_that_will_not_fit_is_refused_before_it_starts(hub, monkeypatch):
    monkeypatch.setattr(space, "free_disk", lambda path: 250_000)
    with pytest.raises(WoodstarError, match=r"needs 300 kB of disk, but .* has 250 kB free"):
        resolve("owner/name")
    assert hub.sent == []


def test_another_programs_download_serves_offline(hub, monkeypatch, capsys):
    huggingface_hub.snapshot_download("owner/name", cache_dir=os.environ["HF_HUB_CACHE"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    source = resolve("owner/name")
    assert contents(source).items() >= NEEDED.items()
    assert "can't confirm" in capsys.readouterr().err
    (source.path / "tokenizer.json").unlink()
    with pytest.raises(WoodstarError, match="HF_HUB_OFFLINE"):
        resolve("owner/name")


def test_downloads_go_to_our_cache_when_the_shared_one_cannot_be_written(hub, tmp_path, cache_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "file" / "hub"))
    assert resolve("owner/name").path.is_relative_to(cache_path)
    monkeypatch.setenv("WOODSTAR_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(WoodstarError, match=r"can't be written \(Not a directory\)\. Set HF_HOME"):
        resolve("owner/name")


def test_no_home(hub, homeless, tmp_path):
    with pytest.raises(WoodstarError, match="no home folder"):
        resolve("owner/name")
    assert list(tmp_path.iterdir()) == []


def test_a_gated_repository(hub, monkeypatch):
    hub.token = "granted"
    with pytest.raises(WoodstarError, match=r"owner/name is gated\. Ask for access at .*HF_TOKEN"):
        resolve("owner/name")
    monkeypatch.setenv("HF_TOKEN", "granted")
    assert contents(resolve("owner/name")) == NEEDED


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("owner/typo", None, "owner/typo is no file or folder here, and the hub has no such repository"),
        ("owner/name@v9", None, "no branch, tag or commit named v9"),
        ("owner/name:Q4_0", None, "no GGUF files"),
        ("owner/na--me", None, "no valid hub name"),
        ("owner/name", 401, "answered 401 Unauthorized. Check the name; if it needs a token"),
        ("owner/name", 500, "answered 500 Internal Server Error. Try again later"),
    ],
)
def test_refusals(hub, name, status, message):
    hub.status = status
    with pytest.raises(WoodstarError, match=message):
        resolve(name)


def test_paths_come_before_hub_names(hub, tmp_path):
    (tmp_path / "owner" / "name").mkdir(parents=True)
    assert resolve("owner/name").path == tmp_path / "owner" / "name"
    with pytest.raises(WoodstarError, match="does not exist"):
        resolve("owner/model.gguf")
    assert hub.requests == 0
    with pytest.raises(WoodstarError, match=r"Did you mean .*owner/name\?"):
        resolve("owner/names")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "mamba"}, "model_type is 'mamba'"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantized"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
    ],
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_come(hub, tmp_path, change, cause):
    tiny = tiny_model()
    folder = tiny.write_folder(tmp_path / "tiny")
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    hub.push(files | {"config.json": json.dumps(tiny.config | change).encode()})
    with pytest.raises(WoodstarError, match=f"^owner/name cannot run.*{cause}"):
        LLM("owner/name")
    assert hub.sent == [("config.json", 0)]
    hub.push(files)
    assert (LLM("owner/name").logits([1, 2]) == LLM(folder).logits([1, 2])).all()


@pytest.mark.parametrize("name", ["../../../x.safetensors", "1_x/../../../x.safetensors"])
def test_no_name_in_a_repository_leads_outside_its_folder(hub, name):
    index = json.dumps({"weight_map": {"a": name}}).encode()
    hub.push({"config.json": b"{}", "model.safetensors.index.json": index, name: b"1"})
    with pytest.raises(WoodstarError, match=r"lacks .*x\.safetensors"):
        resolve("owner/name")
    assert hub.sent == [("model.safetensors.index.json", 0)]


def test_an_index_past_the_limit_is_not_fetched(hub, monkeypatch):
    monkeypatch.setattr("woodstar.store.hub.MAX_JSON_BYTES", 9)
    hub.push({"config.json": b"{}", "model.safetensors.index.json": bytes(10)})
    with pytest.raises(WoodstarError, match=r"index\.json has 10 bytes, and the limit is 9"):
        resolve("owner/name")
    assert hub.sent == []


@pytest.mark.parametrize("damage", [*DAMAGE.values(), lambda path: path.write_text("[]")])
def test_a_damaged_receipt_costs_no_download(hub, tmp_path, damage):
    resolve("owner/name")
    damage(*tmp_path.rglob("*.model.json"))
    assert contents(resolve("owner/name")) == NEEDED
    assert starts(hub) == [0]
