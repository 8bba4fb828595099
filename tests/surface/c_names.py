"""What a C or C++ program may use, in the headers and the libraries as they are installed."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from tests.bundle.programs import call
from woodstar.cli.config import PREFIX
from woodstar.cli.malloc import Variant, library_path


def header(name="woodstar.h"):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", (PREFIX / "include" / name).read_text(), flags=re.DOTALL)


def prototypes():
    return [" ".join(text.split()) for text in re.findall(r"^WS_API ([^;]*);", header(), re.MULTILINE)]


def _measures():
    """Each line with a blank, and the expression for that."""
    for name in re.findall(r"^#define (WS_(?!API\b)\w+)", header(), re.MULTILINE):
        yield f"{name} = %ld", name
    for body, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", header(), re.DOTALL):
        yield from ((f"{name} {value} = %ld", value) for value in re.findall(r"WS_\w+", body))
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", header(), re.DOTALL):
        declarations = [" ".join(text.split()) for text in body.split(";")[:-1]]
        if declarations[0] != "size_t size":  # so it cannot grow
            yield f"{name} has %ld bytes", f"sizeof({name})"
        for declaration in declarations:
            kind, fields = re.fullmatch(r"(.*?[ *])(\w+(?:\[\d+\])?(?:, \w+)*)", declaration).groups()
            for field in fields.split(", "):
                yield f"{name}: {kind}{field} at %ld", f"offsetof({name}, {field.partition('[')[0]})"


def values():
    prints = "".join(f'printf("{line}\\n", (long)({value}));' for line, value in _measures())
    with TemporaryDirectory() as folder:
        source = f"#include <stdio.h>\n#include <woodstar.h>\nint main(void) {{ {prints} }}"
        call("cc", f"-I{PREFIX}/include", "-xc", "-", "-o", Path(folder, "values"), input=source.encode())
        return call(Path(folder, "values")).stdout.decode().splitlines()


def classes():
    """It relies on clang-format's indentation."""
    for name, body in re.findall(r"class (\w+)[^{;]*\{\n(.*?)^\};", header("woodstar.hpp"), re.DOTALL | re.MULTILINE):
        for member in re.findall(r"^    (\w.*?)(?: : | \{[ \n])", body.partition("\n  public:")[2], re.MULTILINE):
            yield f"{name}: {member}"


def exported(library):
    return sorted(line.split()[-1] for line in call("nm", "-D", "--defined-only", library).stdout.decode().splitlines())


def symbols():
    yield from (f"libwoodstar.so {name}" for name in exported(PREFIX / "lib/libwoodstar.so"))
    first, *others = (exported(library_path(variant)) for variant in get_args(Variant))
    assert all(names == first for names in others)
    yield from (f"libwoodstar_malloc*.so {name}" for name in first)
