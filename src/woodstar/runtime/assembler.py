"""Compiles a plan's sources with LLVM. It runs as a process of its own: `python -m woodstar.runtime.assembler LEVEL`.

It reads a JSON list of sources, and writes a line with the JSON list of their offsets, and then the machine code.
"""

import json
import sys
from collections.abc import Iterable

from woodstar.runtime.linker import link

# Code is made for a kernel level, not for this very CPU, so a cache can be shared. The portable level has no FMA, and
# so gets none.
_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "avx2": (_X86, "+avx2,+fma,+f16c"),
    "avx512": (_X86, "+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "neon": (_ARM, "+neon"),
    "dotprod": (_ARM, "+neon"),
}


def assemble(sources: Iterable[str], level: str) -> tuple[bytes, list[int]]:
    """A source that does not compile gets the offset -1, and a line on standard error."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, features = TARGETS[level]
    machine = llvm.Target.from_triple(triple).create_target_machine("generic", features, 3, "pic", "small")
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    image, offsets = bytearray(), []
    for source in sources:
        try:
            module = llvm.parse_assembly(source)
            module.triple, module.data_layout = triple, str(machine.target_data)
            module.verify()
            builder = llvm.create_pass_builder(machine, tuning)
            builder.getModulePassManager().run(module, builder)
            offsets.append(link(image, machine.emit_object(module)))
        except (RuntimeError, ValueError) as error:
            print(f"A generated kernel does not compile: {error}", file=sys.stderr)
            offsets.append(-1)
    return bytes(image), offsets


if __name__ == "__main__":
    code, starts = assemble(json.load(sys.stdin), sys.argv[1])
    sys.stdout.buffer.write(json.dumps(starts).encode() + b"\n" + code)
