"""`woodstar vocab`"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option, Typer

from woodstar.cli import output, prompts
from woodstar.cli.checks import check_text, check_texts
from woodstar.cli.options import Json
from woodstar.errors import WoodstarError
from woodstar.formats.whole_file import require_writable
from woodstar.progress import note

if TYPE_CHECKING:
    from woodstar.vocab import Vocab
    from woodstar.vocab.explain import Explanation, Token
    from woodstar.vocab.training import Report

_IDS_AT_ONCE = 1 << 16  # as strings, ids take twenty times their own memory

app = Typer(name="vocab", help="Build, convert and try out vocabularies.", no_args_is_help=True)


def _require_format(path: Path) -> Path:
    from woodstar.vocab.exporters import FORMATS

    if path.suffix.lower() not in FORMATS:
        raise BadParameter(f"its ending chooses the format, and must be one of {', '.join(FORMATS)}.")
    return path


_SOURCES = "A .vocab, .tsv, tokenizer.json, tokenizer.model or vocab.txt file, or a MODEL."
Source = Annotated[str, Argument(metavar="SOURCE", help=_SOURCES)]
Out = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        callback=_require_format,
        help="By its ending: .vocab, .vocab.lz4, .json (tokenizer.json), .tsv, .h or .lz4.h (a C header).",
    ),
]
File = Annotated[str | None, Option("--input", metavar="FILE", help="Read from this file.")]
Text = Annotated[str | None, Argument(metavar="[TEXT]", callback=check_text, help="By default, standard input.")]
AddSpecial = Annotated[bool, Option("--add-special", help="Add the start and end tokens.")]
ParseSpecial = Annotated[bool, Option("--parse-special", help="Read control tokens in the text.")]


@app.command(options_metavar="[OPTIONS] --output OUT --input FILE")
def build(
    files: Annotated[
        list[Path],
        Option("--input", metavar="FILE...", help="UTF-8 text or JSON Lines, perhaps gzipped; - for a pipe."),
    ],
    out: Out,
    # An option has one value, so the files after the first arrive as arguments.
    more_files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", hidden=True)] = None,
    vocab_size: Annotated[int, Option(min=1, metavar="N", help="The number of tokens, a base's included.")] = 30000,
    model: Annotated[Literal["bpe", "wordpiece"], Option(case_sensitive=False, help="The kind to train.")] = "bpe",
    language: Annotated[
        Literal["auto", "zh", "en", "ja", "ko"],
        Option(case_sensitive=False, help="Which scripts make words of their own. auto suits any mixture."),
    ] = "auto",
    split_punctuation: Annotated[bool, Option(help="Keep punctuation out of words.")] = True,
    special_token: Annotated[
        list[str] | None,
        Option(metavar="TEXT", callback=check_texts, help="A control token to reserve. May be repeated."),
    ] = None,
    min_frequency: Annotated[int, Option(min=1, metavar="N", help="Learn no token that is rarer than this.")] = 2,
    max_token_bytes: Annotated[int, Option(min=1, metavar="N", help="Learn no token that is longer.")] = 4096,
    field: Annotated[
        str | None,
        Option(
            metavar="NAME", callback=check_text, help="Read JSON Lines, and take this field. In .jsonl files: text."
        ),
    ] = None,
    skip_invalid: Annotated[bool, Option("--skip-invalid", help="Skip lines of bad UTF-8 or JSON.")] = False,
    base: Annotated[str | None, Option(metavar="SOURCE", help="Extend this vocabulary, and keep its ids.")] = None,
    as_json: Json = False,
) -> None:
    """Train a vocabulary on text, and report how well it fits."""
    from woodstar.vocab import Vocab, training

    settings = training.Settings(
        vocab_size, model, language, split_punctuation, special_token or (), min_frequency, max_token_bytes
    )
    files = [*files, *(more_files or ())]
    require_writable(out, inputs=[*files, *(() if base is None else _files_of(base))])  # training can take an hour
    corpus = training.Corpus(files, field=field, skip_invalid=skip_invalid)
    trained = training.train(corpus, settings, None if base is None else Vocab.load(base))
    _save(trained.vocab, out)
    if len(trained.vocab) < vocab_size:
        note(f"The text gives only {len(trained.vocab):,} of {vocab_size:,} tokens. More text would give more.")
    if as_json:
        output.write_json(asdict(trained.report()))
    else:
        output.write_table(_report_rows(trained.report()))


def _report_rows(report: "Report") -> list[tuple[str, str]]:
    from woodstar.store.sizes import show_size

    words = f"{output.counted(report.words, 'word')}, {report.distinct_words:,} distinct"
    rows = [
        ("Text", f"{show_size(report.text_bytes)}; {words}"),
        ("Tokens", f"{report.size:,}"),
        ("Bytes per token", f"{report.bytes_per_token:.2f}"),
        ("Coverage", f"{report.coverage:.3%} of the text needs no unknown token"),
        ("Whole words", f"{report.whole_words:.1%} of the words are one token"),
    ]
    if report.base_size is not None:
        rows.append(("Base", f"{report.base_size:,} tokens, {report.base_bytes_per_token:.2f} bytes per token"))
        rows.append(("Changed", f"{report.changed:.1%} of the text now has other ids"))
    return rows


@app.command()
def convert(source: Source, out: Out) -> None:
    """Write a vocabulary in another format."""
    from woodstar.vocab import Vocab

    require_writable(out, inputs=_files_of(source))
    _save(Vocab.load(source), out)


def _files_of(source: str) -> tuple[Path, ...]:
    from woodstar.store import resolve

    return resolve(source, weights=False).files


def _save(vocab: "Vocab", out: Path) -> None:
    from woodstar.store.sizes import show_size

    vocab.save(out)
    note(f"Wrote {out}: {output.counted(len(vocab), 'token')}, {show_size(out.stat().st_size)}.")


@app.command()
def encode(
    source: Source,
    text: Text = None,
    file: File = None,
    add_special: AddSpecial = False,
    parse_special: ParseSpecial = False,
    as_json: Json = False,
) -> None:
    """Print a text's token ids."""
    from woodstar.vocab import Vocab

    vocab = Vocab.load(source)
    ids = vocab.encode_array(_given(text, file), add_special=add_special, parse_special=parse_special)
    if as_json:
        listed = ids.tolist()
        output.write_json({"ids": listed, "tokens": list(map(cache(vocab.id_to_token), listed))})
        return
    for start in range(0, len(ids), _IDS_AT_ONCE):
        output.write(" " * (start > 0) + " ".join(map(str, ids[start : start + _IDS_AT_ONCE].tolist())))
    output.write("\n")


@app.command()
def decode(
    source: Source,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Parted by spaces or commas. By default, standard input.")
    ] = None,
    file: File = None,
    skip_special: Annotated[bool, Option("--skip-special", help="Leave out control tokens.")] = False,
    as_json: Json = False,
) -> None:
    """Print the text of token ids."""
    from woodstar.vocab import Vocab

    vocab = Vocab.load(source)
    numbers = _given(" ".join(ids) if ids else None, file).strip().removeprefix("[").removesuffix("]")
    text = vocab.decode((_id(word[0]) for word in re.finditer(r"[^\s,]+", numbers)), skip_special=skip_special)
    if as_json:
        output.write_json({"text": text})
    else:
        # A pipe gets exactly the text, so that decoding undoes encoding.
        output.write(text + "\n" * (os.isatty(1) and not text.endswith("\n")))


@app.command()
def explain(
    source: Source,
    text: Text = None,
    file: File = None,
    add_special: AddSpecial = False,
    parse_special: ParseSpecial = False,
    as_json: Json = False,
) -> None:
    """Show what each stage, and each merge, does to a text."""
    from woodstar.vocab import Vocab
    from woodstar.vocab.explain import explain

    found = explain(Vocab.load(source), _given(text, file), add_special=add_special, parse_special=parse_special)
    if as_json:
        output.write_json(asdict(found))
    else:
        output.write_table(_explanation_rows(found))


def _explanation_rows(found: "Explanation") -> Iterator[tuple[str, str]]:
    def shown(pieces: "Iterable[str | Token]") -> str:
        return " ".join(repr(piece) if isinstance(piece, str) else f"{piece.token!r}={piece.id}" for piece in pieces)

    for stage in found.stages:
        yield stage.name, shown(stage.pieces)
    for word in found.words:
        yield found.model, f"{word.text!r} -> {shown(word.tokens)}"
        for merge in word.merges:
            yield f"  merge {merge.rank}", f"  {merge.left!r} + {merge.right!r} -> {merge.merged!r}"
    yield "Ids", " ".join(str(token.id) for token in found.tokens)


def _given(argument: str | None, file: str | None) -> str:
    if argument is None:
        return prompts.read_exactly(prompts.STANDARD_INPUT if file is None else file)
    if file is not None:
        raise BadParameter("give either a file or arguments, not both.", param_hint="'--input'")
    return argument


def _id(word: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,20}", word):
        raise WoodstarError(f"{word!r:.80} is not a token id. Give whole numbers, parted by spaces or commas.")
    return int(word)
