"""`woodstar malloc`"""

import os
import signal
from pathlib import Path
from typing import Annotated, Literal, NoReturn

from typer import Argument, BadParameter, Option, Typer

from woodstar import progress, runtime
from woodstar.cli import output
from woodstar.errors import WoodstarError

Variant = Literal["mt", "st", "debug", "profile"]
LIBRARY_STEM = "libwoodstar_malloc"

app = Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def malloc(
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="A program and its arguments.")
    ] = None,
    *,
    variant: Annotated[
        Variant, Option(help="Multi-threaded, single-threaded, with checks for misuse, or writing a profile at exit.")
    ] = "mt",
    show_path: Annotated[bool, Option("--path", help="Print the library's path, for LD_PRELOAD.")] = False,
) -> None:
    """Run a program with Woodstar's memory allocator."""
    if show_path == bool(command):
        raise BadParameter("give either --path or a command after --.")
    library = library_path(variant)
    if command:
        _become(command, _preloading(library, _callers_environment()))
    if {" ", ":"} & set(str(library)):
        progress.note("LD_PRELOAD would split this path at a space or colon. Use `woodstar malloc -- COMMAND`.")
    output.write(f"{library}\n")


def library_path(variant: Variant) -> Path:
    suffix = "" if variant == "mt" else f"_{variant}"
    path = Path(runtime.__file__).with_name(f"{LIBRARY_STEM}{suffix}.so")
    if not path.is_file():
        raise WoodstarError(f"{path} is missing. It needs glibc; if you have that, install Woodstar again.")
    return path


def _callers_environment() -> dict[str, str]:
    """As it was before Python set a locale in it, and before `main` limited BLAS to one thread."""
    entries = (os.fsdecode(entry).partition("=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, _, value in entries if name}


def _preloading(library: Path, environment: dict[str, str]) -> dict[str, str]:
    """LD_PRELOAD is split at spaces and colons, and LD_LIBRARY_PATH at colons and semicolons. Neither has escapes."""
    entry = str(library)
    if ":" in entry or (" " in entry and ";" in entry):
        raise WoodstarError(f"The system's loader can't preload {library}: install Woodstar under a plainer path.")
    changes = {}
    if " " in entry:
        entry = library.name
        changes["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(library.parent), environment.get("LD_LIBRARY_PATH")]))
    others = environment.get("LD_PRELOAD", "").replace(":", " ").split()
    changes["LD_PRELOAD"] = ":".join([entry, *(other for other in others if LIBRARY_STEM not in Path(other).name)])
    return environment | changes


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    if not command[0]:
        raise BadParameter("the command's name is empty.")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise WoodstarError(f"Can't run {command[0]}: {error.strerror}.") from error
