"""Move the work on weights alone into an entry of its own, whose results are weights of the others."""

from collections.abc import Sequence

from xdsl.ir import Block, Region, SSAValue

from woodstar.compiler.ir.core import Constant, Entry, Weight, nested_ops, viewed
from woodstar.compiler.ir.op import Yield
from woodstar.compiler.passes.fixed import fixed_values
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.compiler.passes.share_subexpressions import share_subexpressions


def prepare_weights(entries: Sequence[Entry]) -> Entry | None:
    """The entry `prepare`, if it has anything to do."""
    block, copies = Block(), dict[SSAValue, SSAValue]()
    wanted: list[tuple[Entry, SSAValue]] = []
    taken = {op.tensor for entry in entries for op in nested_ops(entry.block) if isinstance(op, Weight)}
    for entry in entries:
        fixed = fixed_values(entry)
        # A reshape costs nothing, and one of a table must not copy it.
        needed = {viewed(x) for x in fixed if any(not _is_in(use.operation.results, fixed) for use in x.uses)}
        ops = [op for op in nested_ops(entry.block) if _is_in(op.results, fixed)]
        wanted += [(entry, x) for op in ops if not isinstance(op, Weight | Constant) for x in op.results if x in needed]
        block.add_ops([op.clone(copies) for op in ops])
    if not wanted:
        return None

    # Entries that do the same work get one weight.
    ending = Yield(*(copies[value] for _, value in wanted))
    block.add_op(ending)
    share_subexpressions(
        whole := Entry(regions=[Region(block)], sym_name="prepare", inputs=(), outputs=("",) * len(wanted))
    )
    prefix = "prepared"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    names = {value: f"{prefix}.{index}" for index, value in enumerate(dict.fromkeys(ending.operands))}
    for (entry, value), result in zip(wanted, ending.operands, strict=True):
        weight = Weight(tensor=names[result], types=[value.type])
        entry.block.insert_op_before(weight, next(iter(entry.block.ops)))
        value.replace_all_uses_with(weight.result)
    ending.operands = list(names)
    prepare = Entry(regions=[whole.detach_region(0)], sym_name="prepare", inputs=(), outputs=tuple(names.values()))
    for entry in *entries, prepare:
        remove_dead_code(entry)
    return prepare


def _is_in(results: Sequence[SSAValue], fixed: set[SSAValue]) -> bool:
    return bool(results) and results[0] in fixed
