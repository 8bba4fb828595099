"""A ranking model's bundle. It holds the model's own files whole: its tables are read from those in place, and a later
release compiles them again."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes
from woodstar.formats.bundle import PAGE, Bundle, Kind, bundle_kind, counted, damaged, words, write_bundle
from woodstar.formats.extent import Extent
from woodstar.formats.huge_pages import HUGE_PAGE
from woodstar.formats.inside import is_inner_name
from woodstar.formats.signature import Signature
from woodstar.formats.source_file import SourceFile
from woodstar.formats.whole_file import scratch_folder
from woodstar.progress import Bar
from woodstar.ranking.building import build
from woodstar.ranking.prepared import ALIGNMENT, signatures_as_json
from woodstar.ranking.recipe import Recipe
from woodstar.ranking.requests import for_plan
from woodstar.runtime.plan import MAX_RANK
from woodstar.store import Source, resolve_ranking
from woodstar.store.space import require_disk


def write_ranking(model: str | Path, output: Path, recipe: Recipe) -> None:
    source = resolve_ranking(model)
    if bundle_kind(source.path) is None:
        _write(source, output, recipe)
        return
    old = Bundle.open(source.path)
    old.verify()
    with scratch_folder(output) as folder:
        require_disk(f"Migrating {old.path}", 2 * old.body_size, output, "Write the new bundle to another disk.")
        with old.reading() as record:
            for name, (offset, size) in record["files"].items():
                path = _within(folder, name, old)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.writelines(piece.data for piece in old.read_body(offset, size))
            root = _within(folder, record["model"], old)
            if recipe.table_type == "auto":
                recipe = replace(recipe, table_type=record["table_type"])
        if bundle_kind(root) is not None:
            raise damaged(old.path, "record")
        _write(resolve_ranking(root), output, recipe)


def _within(folder: Path, name: str, bundle: Bundle) -> Path:
    if not is_inner_name(name):
        raise damaged(bundle.path, "record")
    return folder / name


def _write(source: Source, output: Path, recipe: Recipe) -> None:
    prepared = build(source.path, recipe, {})
    folder = source.path if source.path.is_dir() else source.path.parent
    names = {path: os.path.relpath(path, folder) for path in (*source.files, *prepared.files)}
    if outside := [name for name in names.values() if ".." in Path(name).parts]:
        raise WoodstarError(f"{source.name} uses {outside[0]}, which is outside its folder. Move that into the folder.")
    files = {name: SourceFile(path) for path, name in names.items()}
    places, extents, end = {}, [], 0
    for name, file in files.items():
        places[name] = end, file.size
        end += file.size + -file.size % PAGE
    for weight in prepared.weights:
        if isinstance(weight, Extent):
            extents.append((places[os.path.relpath(weight.path, folder)][0] + weight.offset, weight.nbytes))
        else:
            extents.append((end, weight.size))
            end += weight.size + -weight.size % ALIGNMENT

    def body() -> Iterator[tuple[int, Bytes]]:
        with Bar("Writing", end) as bar:
            for name, file in files.items():
                for number, piece in enumerate(file.pieces(0, file.size)):
                    yield places[name][0] + number * HUGE_PAGE, piece
                    bar.advance(len(piece))
            for weight, (offset, size) in zip(prepared.weights, extents, strict=True):
                if not isinstance(weight, Extent):
                    yield from ((offset + at, weight[at : at + HUGE_PAGE]) for at in range(0, size, HUGE_PAGE))
                    bar.advance(size)
        yield end, np.empty(0, np.uint8)

    require_disk(f"The bundle of {source.name}", end, output, "Choose another disk.")
    record = {
        "signatures": signatures_as_json(prepared.signatures),
        "model": os.path.relpath(source.path, folder),
        "files": places,
        "table_type": recipe.table_type,
    }
    sections = {"defaults": b"".join(_defaults(prepared.signatures))}
    write_bundle(
        output,
        Kind.RANKING,
        plan=prepared.plan,
        extents=extents,
        record=record,
        sections=sections,
        body=body(),
        resident=end,
    )


def _defaults(signatures: Mapping[str, Signature]) -> Iterator[bytes]:
    """As native/api/ranking.c reads them."""
    for entry, signature in enumerate(signatures.values()):
        for index, spec in enumerate(signature.inputs):
            if spec.default is None:
                continue
            array = for_plan(spec.default, spec)
            if spec.dtype == "string":
                strings = [x.encode() if isinstance(x, str) else x for x in array.flat]
                data = words(accumulate(map(len, strings))) + b"".join(strings)
            else:
                data = array.tobytes()
            yield words([entry, index, *array.shape, *[0] * (MAX_RANK - array.ndim)]) + counted(data)
