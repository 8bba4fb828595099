import pytest

from woodstar import WoodstarError
from woodstar.formats import json_file
from woodstar.formats.json_file import MAX_JSON_DEPTH, read_json_list, read_json_object


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting(tmp_path, opening, closing):
    def read(depth):
        (tmp_path / "x.json").write_text(f"[{opening * (depth - 1)}0.5{closing * (depth - 1)}]")
        return read_json_list(tmp_path / "x.json")

    assert len(read(MAX_JSON_DEPTH)) == 1
    for depth in MAX_JSON_DEPTH + 1, 100_000:
        with pytest.raises(WoodstarError, match="nests more than 100 deep"):
            read(depth)


@pytest.mark.parametrize(
    ("limit", "most", "unit"), [("MAX_JSON_ITEMS", 4, "items of JSON"), ("MAX_JSON_BYTES", 13, "bytes")]
)
def test_size(tmp_path, monkeypatch, limit, most, unit):
    (path := tmp_path / "x.json").write_text('{"a": [1, 2]}')
    monkeypatch.setattr(json_file, limit, most)
    assert read_json_object(path) == {"a": [1, 2]}
    monkeypatch.setattr(json_file, limit, most - 1)
    with pytest.raises(WoodstarError, match=f"has {most} {unit}, and the limit is {most - 1}"):
        read_json_object(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_notepad_saves_it(tmp_path, encoding):
    (tmp_path / "x.json").write_text('{"a": "猫"}\r\n', encoding)
    assert read_json_object(tmp_path / "x.json") == {"a": "猫"}
