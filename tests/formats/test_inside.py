"""No name or link in a model leads outside its folder, but for the hub cache's own links."""

import os
import shutil
import tarfile

import pytest
from numpy.testing import assert_array_equal

from tests.encoders.cases import CASES
from tests.saved_models.graphs import ARCHIVE
from tests.tiny_models import CHAT_TEMPLATE, tiny_model
from woodstar import LLM, Program, Vocab, WoodstarError
from woodstar.formats.gguf import read_gguf, split_parts
from woodstar.formats.inside import inside

OUTSIDE = "outside the model's folder"


def move_behind_a_link(path, folder):
    folder.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(path.rename(folder / path.name), path.parent))


@pytest.mark.parametrize("name", ["../x", "a/../../x", "a/../x", "/x", "a\0", "\n", "\ud800", "x" * 256, "x/" * 513])
def test_names_that_are_refused(tmp_path, name):
    with pytest.raises(WoodstarError, match=OUTSIDE):
        inside(tmp_path, name)


def test_links_may_lead_anywhere_within_the_folder_and_to_it(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "..猫 a").touch()
    move_behind_a_link(tmp_path / "model" / "..猫 a", tmp_path / "model" / "store")
    (tmp_path / "link").symlink_to("model")
    assert inside(tmp_path / "link", "./..猫 a") == tmp_path / "link" / "..猫 a"


@pytest.mark.parametrize("elsewhere", ["model-2", "blobs"])
@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
        "additional_chat_templates",
        "model.safetensors.index.json",
        "model-00002-of-00002.safetensors",
    ],
)
def test_a_link_out_of_a_folder(tmp_path, name, elsewhere):
    folder = tiny_model().write_folder(tmp_path / "model", shards=2)
    (folder / "additional_chat_templates").mkdir()
    for template in "chat_template.jinja", "additional_chat_templates/tool_use.jinja":
        (folder / template).write_text(CHAT_TEMPLATE)
    move_behind_a_link(folder / name, tmp_path / elsewhere)
    with pytest.raises(WoodstarError, match=f"{name}.* is a link to .*{OUTSIDE}"):
        LLM(folder)
    if "safetensors" not in name:
        with pytest.raises(WoodstarError, match=OUTSIDE):
            Vocab.load(folder)


@pytest.mark.parametrize("name", ["modules.json", "1_Pooling", "2_Dense/config.json", "2_Dense/model.safetensors"])
def test_a_link_among_sentence_modules(tmp_path, name):
    folder = CASES["roberta"].write(tmp_path / "model")
    move_behind_a_link(folder / name, tmp_path / "elsewhere")
    with pytest.raises(WoodstarError, match=OUTSIDE):
        LLM(folder)


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, [x for x in archive if x.name.startswith("tables/")], filter="data")
    return folder / "tables" / "saved_model"


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "assets", "assets/towns.txt", "variables", "variables/variables.data-00000-of-00001"]
)
def test_a_link_out_of_a_saved_model(saved_model, tmp_path, name):
    folder = shutil.copytree(saved_model, tmp_path / "model")
    move_behind_a_link(folder / name, tmp_path / "elsewhere")
    with pytest.raises(WoodstarError, match=OUTSIDE):
        Program(folder)


def test_the_parts_of_a_gguf_lie_beside_the_named_one_or_beside_its_target(tmp_path):
    (tmp_path / "model").mkdir()
    first, second = split_parts(tiny_model().write_gguf(tmp_path / "model" / "m.gguf", parts=2))
    names = list(read_gguf(first).tensors)
    move_behind_a_link(second, tmp_path / "elsewhere")
    with pytest.raises(WoodstarError, match=OUTSIDE):
        read_gguf(first)
    move_behind_a_link(first, tmp_path / "elsewhere")
    assert list(read_gguf(first).tensors) == names


def test_the_hub_caches_own_links_are_followed_and_no_others(tmp_path):
    repository = tmp_path / "hub" / "models--owner--name"
    folder = tiny_model().write_folder(repository / "snapshots" / "commit")
    expected = LLM(folder).logits([1, 2])
    for file in list(folder.iterdir()):
        move_behind_a_link(file, repository / "blobs")
    move_behind_a_link(repository / "blobs" / "model.safetensors", tmp_path / "hub" / "blobs" / "ab")
    (folder / "results.json").symlink_to(__file__)  # which no model reads
    assert_array_equal(LLM(folder).logits([1, 2]), expected)
    move_behind_a_link(repository / "blobs" / "tokenizer.json", tmp_path / "hub")
    with pytest.raises(WoodstarError, match=OUTSIDE):
        LLM(folder)
