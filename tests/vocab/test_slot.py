import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.vocab.training.corpora import prose
from woodstar import Vocab, VocabSlot, WoodstarError
from woodstar.vocab import slot as slot_module

TEXT = prose(60)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Each one's file, and its ids by its size."""
    folder = tmp_path_factory.mktemp("versions")
    vocabs = {folder / f"{size}.vocab": Vocab.train([prose(2000)], size=size) for size in (300, 500)}
    for path, vocab in vocabs.items():
        vocab.save(path)
    return list(vocabs), {len(vocab): vocab.encode(TEXT) for vocab in vocabs.values()}


def test_readers_see_whole_vocabularies_while_the_file_is_overwritten(versions, tmp_path):
    paths, ids = versions
    slot, done, seen = VocabSlot(paths[0]), Event(), set()

    def read():
        while not done.is_set():
            vocab = slot.current
            assert vocab.encode(TEXT) == ids[len(vocab)]
            seen.add(len(vocab))

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read) for _ in range(3)]
        try:
            for turn in range(60):
                (tmp_path / "live.vocab").write_bytes(paths[turn % 2].read_bytes())
                slot.swap(tmp_path / "live.vocab")
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None] * 3 and seen == {300, 500}


def test_a_reader_gets_the_old_one_while_a_swap_loads(versions, monkeypatch):
    slot, during = VocabSlot(versions[0][0]), []
    read_image = slot_module.read_image

    def read_while_loading(*arguments, **options):
        with ThreadPoolExecutor(1) as pool:
            during.append(pool.submit(lambda: len(slot.current)).result(timeout=30))
        return read_image(*arguments, **options)

    monkeypatch.setattr(slot_module, "read_image", read_while_loading)
    slot.swap(versions[0][1])
    assert during == [300] and len(slot.current) == 500


def test_a_failed_swap_keeps_the_old_one_and_a_good_one_frees_it(versions, tmp_path):
    paths, ids = versions
    slot = VocabSlot(Vocab.load(paths[0]))
    (tmp_path / "half.vocab").write_bytes(paths[1].read_bytes()[:5000])
    with pytest.raises(WoodstarError, match=r"half\.vocab.*cut short"):
        slot.swap(tmp_path / "half.vocab")
    assert slot.current.encode(TEXT) == ids[300]
    old = weakref.ref(slot.current)
    slot.swap(paths[1])
    gc.collect()
    assert old() is None
