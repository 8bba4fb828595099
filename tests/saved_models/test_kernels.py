"""The kernels over strings and features against their ops' NumPy meanings, on random and on damaged input."""

import locale

import numpy as np
import pytest

from tests.compiler.running import at_guard_pages, load
from tests.ranking.cases import load_npz
from woodstar import WoodstarError
from woodstar.compiler.builder import EntryBuilder
from woodstar.compiler.frontends.tensorflow import import_tensorflow
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.compiler.ir.features import Cross
from woodstar.compiler.ir.hashes import KINDS, Hash
from woodstar.compiler.ir.numerals import MAX_WIDTH, FormatNumbers, ParseNumbers
from woodstar.compiler.ir.strings import SPLITS, JoinStrings, SplitStrings, StringLength, Strip, Substring, Translate
from woodstar.compiler.ir.tables import FindKeys, IndexKeys, ReadStrings, pack_strings
from woodstar.runtime import _native

ALPHABET = [b"a", b"b", b",", b" ", b"\t", b"\0", b"\x80", "é".encode(), "猫".encode()]
NUMERALS = [*(bytes([x]) for x in b"0011992.+-ex p\0"), b"inf", b"nan", b"0x", b"2147483647", b"922337203685477580"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def texts(rng, count, longest=8, alphabet=ALPHABET):
    picks = (rng.integers(len(alphabet), size=rng.integers(longest + 1)) for _ in range(count))
    return np.array([b"".join(alphabet[i] for i in pick) for pick in picks], object)


def vector(text):
    return np.frombuffer(text, np.uint8)


def entry_of(build, *dtypes):
    """Each input is a vector of its own length."""
    g = EntryBuilder("main")
    results = build(g, *(g.input(f"x{i}", dtype, [None]) for i, dtype in enumerate(dtypes)))
    return g.finish({f"y{i}": x for i, x in enumerate(results)})


def compare(entry, requests, same_words=True):
    """Returns how many requests both refused."""
    context, refused = _native.Context(_native.Program(*load(entry)), 1), 0
    for request in requests:
        try:
            expected = evaluate(entry, request, {}.get)
        except WoodstarError as error:
            with pytest.raises(WoodstarError) as caught:
                context.call(entry.sym_name, at_guard_pages(request))
            assert not same_words or str(caught.value).startswith(str(error)), request
            refused += 1
            continue
        for found, wanted in zip(context.call(entry.sym_name, at_guard_pages(request)), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True, err_msg=str(request))
    return refused


def test_hashes_of_every_length(rng):
    def build(g, x):
        return [g.emit(Hash, x, kind=kind, buckets=n, key=(-5, 2**62))[0] for kind in KINDS for n in (0, 1000)]

    assert compare(entry_of(build, object), [[np.array([rng.bytes(n) for n in range(200)], object)]]) == 0


def test_measuring_and_changing(rng):
    def build(g, x):
        lengths = [g.emit(StringLength, x, characters=characters)[0] for characters in (0, 1)]
        return [*lengths, *g.emit(Strip, x), *g.emit(Translate, x, rng.integers(-99, 256, 256, np.int32))]

    assert compare(entry_of(build, object), [[texts(rng, n, 40)] for n in (0, 1, 500)]) == 0


@pytest.mark.parametrize("characters", [0, 1])
def test_substrings(rng, characters):
    def build(g, x, *places):
        return g.emit(Substring, x, *(g.ensure_shape(y, x.shape) for y in places), characters=characters)

    requests = [[texts(rng, 1), rng.integers(-5, 6, 1), rng.choice([-1, 0, 1, 2, 5, 2**63 - 1], 1)] for _ in range(300)]
    assert 0 < compare(entry_of(build, object, np.int64, np.int64), requests) < 200


@pytest.mark.parametrize("at", SPLITS)
def test_splitting(rng, at):
    separators = {"separator": [b",", b"aa", b"a\0b"], "whitespace": [b""]}.get(at, [b"", b",", b" \0\x80"])

    def build(g, x):
        splits = [(vector(separator), most) for separator in separators for most in (-1, 0, 1, 3)]
        return [y for separator, most in splits for y in g.emit(SplitStrings, x, separator, fresh=2, at=at, most=most)]

    assert compare(entry_of(build, object), [[texts(rng, n, 12)] for n in (0, 1, 200)]) == 0


def test_joining(rng):
    entry = entry_of(lambda g, x, counts: g.emit(JoinStrings, x, counts, vector(b"\0-")), object, np.int64)
    counts = [rng.integers(0, 5, n) for n in (0, 1, 2000)]
    assert compare(entry, [[texts(rng, x.sum(), 20), x] for x in counts]) == 0
    assert compare(entry, [[texts(rng, 3), np.array(x)] for x in ([2], [2, 2], [4, -1], [2**63 - 1, 4])]) == 4


def test_writing_numbers(rng):
    def build(g, x, n):
        styles = [(x, "f"), (x, "e"), (x, "g"), (n, "d"), (g.cast(n, np.uint64), "d")]
        sizes = [("", 0, 6), ("0", 12, 0), ("+", MAX_WIDTH, MAX_WIDTH), ("-", 7, 2), (" ", 0, 17), ("#", 0, 0)]
        return [
            g.emit(FormatNumbers, y, style=style, flag=flag, width=width, precision=precision)[0]
            for y, style in styles
            for flag, width, precision in sizes
        ]

    x = np.array([*np.frombuffer(rng.bytes(160)), 0, -0.0, 0.5, 2.5, np.inf, -np.inf, np.nan, np.finfo(float).min])
    n = np.array([*rng.integers(-(2**63), 2**63, 20) >> rng.integers(64, size=20), 0, -(2**63), 2**63 - 1])
    assert compare(entry_of(build, np.float64, np.int64), [[x, n]]) == 0


@pytest.mark.parametrize("element", ["f32", "f64", "i32", "i64", "u32", "u64"])
def test_reading_numbers(rng, element):
    entry = entry_of(lambda g, x: g.emit(ParseNumbers, x, element=element), object)
    assert 0 < compare(entry, [[texts(rng, 1, 4, NUMERALS)] for _ in range(600)]) < 550


def test_the_hosts_locale_changes_no_numeral():
    def build(g, x):
        return g.emit(FormatNumbers, *g.emit(ParseNumbers, x, element="f64"), style="f")

    previous = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "de_DE.UTF-8")
    except locale.Error:
        pytest.skip("the locale de_DE.UTF-8 is not installed")
    try:
        assert compare(entry_of(build, object), [[np.array([b"1.5"], object)], [np.array([b"1,5"], object)]]) == 1
    finally:
        locale.setlocale(locale.LC_NUMERIC, previous)


@pytest.mark.parametrize("count", [0, 1, 8, 700])
def test_tables(rng, count):
    words, numbers = texts(rng, count, 4), rng.integers(-400, 400, count)

    def build(g, x, n):
        keys = pack_strings(words.tolist())
        by_word = g.emit(FindKeys, x, *g.emit(IndexKeys, *keys), *keys)
        return [*by_word, *g.emit(FindKeys, n, *g.emit(IndexKeys, numbers), numbers)]

    assert compare(entry_of(build, object, np.int64), [[texts(rng, 500, 4), np.arange(-400, 400)]]) == 0


def test_an_index_is_the_same_whoever_makes_it(rng):
    """Folding makes a small table's in Python, and a kernel makes a large one's."""
    text, ends = pack_strings(texts(rng, 300, 4).tolist())

    def build(g, text, ends):
        ends = g.ensure_shape(ends, [300])
        return [*g.emit(IndexKeys, text, ends), *g.emit(IndexKeys, ends)]

    assert compare(entry_of(build, np.uint8, np.int64), [[text, ends]]) == 0


def test_a_forged_table_is_not_read_beyond_its_ends(rng):
    def build(g, x, slots, text, ends):
        keys = text, g.ensure_shape(ends, [3])
        return [*g.emit(FindKeys, x, g.ensure_shape(slots, [8]), *keys), *g.emit(ReadStrings, [0, 1, 2], *keys)]

    context = _native.Context(_native.Program(*load(entry_of(build, object, np.int32, np.uint8, np.int64))), 1)
    for slots in [0, 1, 2, 1] * 2, [2**31 - 1] * 8:
        request = [texts(rng, 50), np.array(slots, np.int32), vector(b"abcd"), np.array([2, 2**40, -9])]
        positions, strings = context.call("main", at_guard_pages(request))
        assert set(positions) <= {-1, 0, 1, 2}
        assert strings.tolist() == [b"ab", b"", b""]


def test_crosses(rng):
    entry = entry_of(lambda g, *rows: g.emit(Cross, *rows, fresh=2, rows=6), *[np.int64] * 3)
    assert compare(entry, [[np.sort(rng.integers(0, 6, rng.integers(12))) for _ in range(3)] for _ in range(60)]) == 0
    bad = [[np.array([0]), np.array(rows), np.array([0])] for rows in ([1, 0], [-1], [6])]
    assert compare(entry, [*bad, [np.zeros(500, np.int64)] * 3]) == 4


@pytest.mark.parametrize("case", ["examples", "sequence_examples"])
def test_damaged_examples(golden, rng, case):
    (entry,) = import_tensorflow(golden / case / "model.pb", {}).entries
    examples, requests = load_npz(golden / case / "inputs_many.npz")["x"], []
    for _ in range(400):
        damaged = bytearray(examples[rng.integers(len(examples))])
        damaged[rng.integers(len(damaged))] = rng.choice([0, 1, 2, 8, 10, 13, 18, 26, 128, 255, rng.integers(256)])
        requests.append([np.array([examples[0], bytes(damaged)], object)])
    assert 100 < compare(entry, requests, same_words=False) < 350
