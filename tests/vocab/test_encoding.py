import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.vocab.samples import KINDS, assert_same, byte_level, byte_tokenizer, ours, sentencepiece_tokenizer, texts
from woodstar import WoodstarError
from woodstar.vocab import TextStream, encode_prompt, unicode


@pytest.fixture(scope="module")
def vocab(tmp_path_factory):
    return ours(byte_tokenizer(), tmp_path_factory.mktemp("vocab"))


@pytest.mark.parametrize("legacy", [True, False])
def test_sentencepiece_spaces_after_special_tokens(legacy, tmp_path):
    reference = sentencepiece_tokenizer(legacy)
    reference.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    samples = ["<s>Rain", "a</s>Rain", " Rain", *texts(200, extra=["<s>", "</s>"])]
    assert_same(ours(reference, tmp_path), reference, samples)


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(scheme, split, tmp_path):
    reference = sentencepiece_tokenizer(legacy=False)
    stages = [pre_tokenizers.Digits(), pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)]
    reference.pre_tokenizer = pre_tokenizers.Sequence(stages)
    reference.decoder = decoders.Sequence([decoders.Metaspace(prepend_scheme=scheme), decoders.ByteFallback()])
    assert_same(ours(reference, tmp_path), reference, texts(80, extra=["<s>"]))


@pytest.mark.parametrize(
    "options",
    [
        {"byte_fallback": False},
        {"byte_fallback": False, "fuse_unk": False},
        {"byte_fallback": False, "unk_token": None},
        {"byte_tokens": range(0xF0)},
        {"byte_tokens": range(0xF0), "fuse_unk": False},
        {"ignore_merges": True},
    ],
)
def test_characters_outside_the_vocabulary(options, tmp_path):
    reference = sentencepiece_tokenizer(**options)
    assert_same(ours(reference, tmp_path), reference, texts(100, extra=["🦉", "ß"]))


@pytest.mark.parametrize("unknown", ["<unk>", None])
def test_a_vocabulary_whose_merges_stay_within_words(unknown, tmp_path):
    model = json.loads(sentencepiece_tokenizer().to_str())["model"]
    kept = [token for token in model["vocab"] if "▁" not in token.lstrip("▁")]
    merges = [pair for pair in model["merges"] if "▁" not in "".join(pair).lstrip("▁")]
    pieces = {token: id for id, token in enumerate(kept)}
    reference = sentencepiece_tokenizer(
        byte_tokens=(), vocab=pieces, merges=merges, unk_token=unknown, byte_fallback=False
    )
    assert_same(ours(reference, tmp_path), reference, texts(200, extra=[" ß "]))


def test_bytes_without_a_token_are_dropped(tmp_path):
    model = json.loads(byte_tokenizer().to_str())["model"]
    kept = [token for token in model["vocab"] if not {"Ā", "ð", "a"} & set(token)]
    merges = [pair for pair in model["merges"] if not {"Ā", "ð", "a"} & set("".join(pair))]
    reference = byte_tokenizer(vocab={token: id for id, token in enumerate(kept)}, merges=merges)
    vocab = ours(reference, tmp_path)
    assert vocab.encode("\0") == []
    assert_same(vocab, reference, texts(100))


def test_merges_in_any_order_and_repeated(tmp_path):
    merges = json.loads(byte_tokenizer().to_str())["model"]["merges"]
    merges += merges[:200]
    random.Random(0).shuffle(merges)
    reference = byte_tokenizer(byte_level(), merges=merges)
    document = json.loads(reference.to_str())
    document["model"]["merges"] = merges
    assert_same(ours(Tokenizer.from_str(json.dumps(document)), tmp_path), reference, texts(100))


@pytest.mark.parametrize("seed", range(12))
def test_added_tokens_and_their_flags(seed, tmp_path):
    rng = random.Random(seed)
    reference = [byte_tokenizer, sentencepiece_tokenizer, lambda: sentencepiece_tokenizer(False)][seed % 3]()
    if seed % 6 == 0:
        reference.normalizer = normalizers.NFC()
    contents = ["<a>", "<a>b", "a>", "<b>", "Rain", "it", "猫 猫", "e\u0301!", "<|x|>"]
    for content in contents:
        flags = {name: rng.random() < 0.4 for name in ("lstrip", "rstrip", "single_word", "normalized", "special")}
        reference.add_tokens([AddedToken(content, **flags)])
    vocab = ours(reference, tmp_path)
    for parse_special in (False, True):
        reference.encode_special_tokens = not parse_special
        for text in texts(150, seed, [*contents, "é!"]):
            assert vocab.encode(text, parse_special=parse_special) == reference.encode(text).ids, ascii(text)


def test_added_runs_of_spaces_as_olmo_has(tmp_path):
    reference = byte_tokenizer()
    reference.normalizer = normalizers.NFC()
    reference.add_tokens([AddedToken(" " * count, normalized=True) for count in range(2, 9)])
    reference.add_tokens([AddedToken("<mask>", rstrip=True, normalized=True)])
    assert_same(ours(reference, tmp_path), reference, texts(200, extra=["<mask>", "     "]))


def test_nfc_on_every_character_that_it_touches(tmp_path):
    reference = byte_tokenizer(byte_level())
    reference.normalizer = normalizers.NFC()
    vocab = ours(reference, tmp_path)
    data = unicode.tables()
    marks = [chr(mark) for group in data["marks"] for mark in group]
    units = [chr(row[0]) for row in data["decompositions"]] + [
        "".join(map(chr, row[1:])) for row in data["decompositions"]
    ]
    jamo = [chr(point) for point in (*range(0x10FF, 0x1200, 3), 0x11A7, 0x11C2, 0xAC00, 0xAC01, 0xD788, 0xD7A3)]
    rng = random.Random(0)
    samples = [unit + "".join(rng.choices(marks[:150] + marks[-250:], k=rng.randrange(3))) for unit in units]
    samples += ["".join(rng.choices(jamo + jamo[-6:] * 10 + ["\u0301"], k=4)) for _ in range(2000)]
    samples += ["a" + "".join(rng.choices(marks, k=5000)), "".join(rng.choices(marks, k=9)), "".join(units)]
    for text in samples:
        assert vocab.decode(vocab.encode(text)) == reference.normalizer.normalize_str(text), ascii(text)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_many_new_words_at_once(ignore_merges, tmp_path):
    """They are merged side by side. Some are too long for that, give too many ids, or have a byte with no token."""
    rng = random.Random(0)

    def words(letters, count):
        return "".join(" " + "".join(rng.choices(letters, k=rng.randint(1, 17))) for _ in range(count))

    model = Tokenizer(models.BPE())
    model.pre_tokenizer = byte_level(use_regex=True)
    model.train_from_iterator([words("aaabbc", 3000)], trainers.BpeTrainer(vocab_size=2000, show_progress=False))
    learned = json.loads(model.to_str())["model"]
    unmade = {token: id for id, token in enumerate(["Ġcxc", "x"], len(learned["vocab"]))}  # by any merge
    reference = byte_tokenizer(vocab=learned["vocab"] | unmade, merges=learned["merges"], ignore_merges=ignore_merges)
    samples = [words("aaabbc", 4000), words("aaaaaabbbbccxzé", 2000), " cxc" * 300 + words("ab", 200) * 3]
    assert_same(ours(reference, tmp_path), reference, samples)


@pytest.mark.parametrize("other", "\x7f\x80\xff\u0100\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff")
def test_a_character_anywhere_among_ascii(vocab, other):
    for text in (other * 40, *("a" * before + other + "b" * (40 - before) for before in range(41))):
        assert vocab.decode(vocab.encode(text)) == text


def test_one_long_piece(tmp_path):
    """Quadratic merging would take minutes here."""
    letters = {"z" * 2**power: power for power in range(4)}
    reference = byte_tokenizer(vocab=letters, merges=[[token, token] for token in list(letters)[:-1]])
    assert ours(reference, tmp_path).encode("z" * 400_003) == [3] * 50_000 + [1, 0]


def test_text_that_outgrows_the_first_buffers(tmp_path):
    reference = sentencepiece_tokenizer()
    reference.normalizer = normalizers.Replace("a", "🦉" * 10)
    assert_same(ours(reference, tmp_path), reference, ["a" * 300])


@pytest.mark.parametrize("last", [pre_tokenizers.Metaspace(), None])
def test_the_end_of_a_word_that_a_full_buffer_cut_is_not_taken_for_a_word(last, tmp_path):
    reference = byte_tokenizer(pre_tokenizers.Digits(), *filter(None, [last]), byte_level(add_prefix_space=not last))
    reference.normalizer = normalizers.Lowercase()
    vocab = ours(reference, tmp_path)
    words = [reference.encode(word).ids for word in ("r", "rr", "rrr", "rrrrrr", "1")]
    text, ids = "r1rr1rrr1rrrrrr1" * 20_000, [id for word in words[:4] for id in word + words[4]] * 20_000
    assert reference.encode(text[:32]).ids == ids[: len(ids) // 10_000]
    for start in range(8):  # wherever the buffers end
        assert np.array_equal(vocab.encode_array("1" * start + "1" + text)[-len(ids) :], ids)


@pytest.mark.parametrize("batch", [0, 1, 2])
def test_a_signal_interrupts_a_long_text(vocab, batch):
    seen = []

    def interrupt(number, frame):
        seen.append(number)
        if len(seen) == 10:  # without polling, Python would see one signal after each of a few long calls
            raise KeyboardInterrupt

    text = "the" * 30_000_000
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
            vocab.encode_batch([text] * batch) if batch else vocab.encode_array(text)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert vocab.decode(vocab.encode("the rain")) == "the rain"


def test_threads_share_a_vocabulary(vocab):
    samples = [text * 20 for text in texts(100)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(vocab.encode, samples)) == [vocab.encode(text) for text in samples]


@pytest.mark.parametrize("make", [byte_tokenizer, sentencepiece_tokenizer])
def test_lookups_both_ways(make, tmp_path):
    reference = make()
    reference.add_tokens(["  ", "猫 and é", "<0x41>x"])
    vocab = ours(reference, tmp_path)
    assert len(vocab) == reference.get_vocab_size()
    for token, id in reference.get_vocab().items():
        assert (vocab.token_to_id(token), vocab.id_to_token(id)) == (id, token)
    assert [vocab.token_to_id(token) for token in ("", "no such token", "z" * 5000)] == [None] * 3


def test_any_ids_decode_as_in_the_reference(vocab):
    reference, rng = byte_tokenizer(), random.Random(0)
    for _ in range(2000):
        ids = rng.choices(range(rng.choice([256, len(vocab)])), k=rng.randrange(8))
        assert vocab.decode(ids) == reference.decode(ids)


def test_added_tokens_with_accents_decode_as_typed(tmp_path):
    reference = byte_tokenizer()
    reference.add_tokens(["ü", "café", "ç"])
    vocab = ours(reference, tmp_path)
    assert vocab.encode("über café 猫") == reference.encode("über café 猫").ids
    assert vocab.decode(vocab.encode("über café 猫")) == "über café 猫"
    assert vocab.decode(map(vocab.token_to_id, "çĮ«")) == "猫"


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_added_tokens_decode_as_they_were_matched(kind, lowercase, tmp_path):
    reference = KINDS[kind]()
    if lowercase:
        reference.normalizer = normalizers.Sequence([normalizers.Lowercase(), normalizers.Prepend("▁")])
    reference.add_tokens(["<Tag>", "New York", AddedToken("San Jose", normalized=False)])
    samples = [f"{lead}{token} it" for lead in ("", "it ") for token in ("<Tag>", "New York", "San Jose")]
    assert_same(ours(reference, tmp_path), reference, samples)


def test_a_normalized_control_token_keeps_its_space_and_is_still_one(tmp_path):
    reference = sentencepiece_tokenizer()
    reference.add_tokens([AddedToken("<end>", normalized=True, special=True)])
    vocab = ours(reference, tmp_path)
    ids = vocab.encode("it <end> it", parse_special=True)
    assert (vocab.decode(ids), vocab.decode(ids, skip_special=True)) == ("it <end> it", "it it")
    assert "".join(map(TextStream(vocab, ["<end>"]).push, ids)) == " it"


def test_without_a_decoder_tokens_are_joined_by_spaces(tmp_path):
    document = json.loads(byte_tokenizer().to_str()) | {"decoder": None}
    reference = Tokenizer.from_str(json.dumps(document))
    assert_same(ours(reference, tmp_path), reference, texts(20))


def test_arrays(vocab):
    ids = vocab.encode_array("the rain")
    assert ids.dtype == np.int32 and ids.tolist() == vocab.encode("the rain")
    assert vocab.decode(ids) == vocab.decode(ids.astype(np.uint64)) == vocab.decode(iter(ids)) == "the rain"
    assert vocab.encode_array("").shape == (0,) and vocab.decode([]) == ""


def test_a_prompt_has_one_start_token_and_no_end_token(tmp_path):
    reference = sentencepiece_tokenizer()
    reference.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    vocab = ours(reference, tmp_path)
    for text in "Rain", "<s>Rain":
        assert encode_prompt(vocab, text).tolist() == reference.encode("Rain").ids[:-1]
    assert encode_prompt(vocab, "<s>Rain", parse_special=False).tolist() == [1, *vocab.encode("<s>Rain")]
    assert encode_prompt(vocab, "").tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda vocab: vocab.encode("ab\ud83e"), "lone surrogate, U\\+D83E, at character 2"),
        (lambda vocab: vocab.encode_array("🦉" * 20 + "\udfff"), "lone surrogate, U\\+DFFF, at character 20"),
        (lambda vocab: vocab.token_to_id("\udc80"), "lone surrogate"),
        (lambda vocab: vocab.encode(b"rain"), "must be a str, not bytes"),
        (lambda vocab: vocab.decode([1, 1500]), "1500 is out of range.*0 to 1499"),
        (lambda vocab: vocab.decode([-1]), "-1 is out of range"),
        (lambda vocab: vocab.decode([2**32 + 1]), "4294967297 is out of range"),
        (lambda vocab: vocab.decode([1.0]), "integer, not float"),
        (lambda vocab: vocab.decode(7), "list of token ids"),
        (lambda vocab: vocab.id_to_token(1500), "out of range"),
    ],
)
def test_bad_arguments(vocab, call, message):
    with pytest.raises(WoodstarError, match=message):
        call(vocab)
