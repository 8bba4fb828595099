"""`woodstar config`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option, Typer

from woodstar.cli import output
from woodstar.errors import WoodstarError

PREFIX = Path(__file__).parent.parent / "sdk"

app = Typer()


@app.command()
def config(
    *,
    cflags: Annotated[bool, Option("--cflags", help="The compiler's flags.")] = False,
    libs: Annotated[bool, Option("--libs", help="The linker's flags.")] = False,
    static: Annotated[bool, Option("--static", help="With --libs, link the library into the program.")] = False,
    prefix: Annotated[
        bool, Option("--prefix", help="The folder for CMAKE_PREFIX_PATH. Its lib/pkgconfig is for PKG_CONFIG_PATH.")
    ] = False,
) -> None:
    """Print the flags to build a C program with Woodstar."""
    if prefix == (cflags or libs) or (static and not libs):
        raise BadParameter("give --cflags, --libs or both; or else --prefix.")
    libraries = PREFIX / "lib"
    if not (libraries / "libwoodstar.a").is_file():
        raise WoodstarError(f"{libraries} is missing. Install Woodstar again.")
    flags = [f"-I{PREFIX / 'include'}"] if cflags else []
    if static:
        flags += [str(libraries / "libwoodstar.a"), "-pthread", "-lm"]
    elif libs:
        flags += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lwoodstar"]
    # Only what a shell would split is quoted, since `$(woodstar config ...)` takes quotes as they are.
    words = (shlex.quote(flag) if " " in flag else flag for flag in flags)
    output.write(f"{PREFIX if prefix else ' '.join(words)}\n")
