"""Pick the wanted rows as early as possible, so that the ops after the last attention compute no others.

A prompt needs logits for its last token only. Attention mixes rows, and stores every token's key and value, so the
gather stops there. Only a gather by the input `rows` moves: any other might well pick more rows than there are.
"""

from xdsl.ir import Operation, SSAValue

from woodstar.compiler.ir.core import Entry, Gather
from woodstar.compiler.ir.op import Op


def sink_rows(entry: Entry) -> None:
    if "rows" not in entry.inputs:
        return
    rows = entry.block.args[entry.inputs.index("rows")]
    ops = entry.ops
    gathers = {op for op in ops if isinstance(op, Gather) and op.operands[1] is rows}

    # For each op that will see only the wanted rows: the operands that it takes by row.
    by_row: dict[Operation, set[int]] = {gather: {0} for gather in gathers}
    for op in reversed(ops):
        uses = [use for result in op.results for use in result.uses]
        only_wanted_rows = uses and all(use.index in by_row.get(use.operation, ()) for use in uses)
        if op not in gathers and only_wanted_rows and (operands := op.row_operands()):
            by_row[op] = set(operands)

    narrowed: dict[SSAValue, SSAValue] = {}

    def insert(new: Op, before: Op) -> Op:
        entry.block.insert_op_before(new, before)
        return new

    def narrow(value: SSAValue, user: Op) -> SSAValue:
        if value not in narrowed:
            narrowed[value] = insert(Gather(value, rows), user).result
        return narrowed[value]

    moved = [op for op in ops if op in by_row]
    for op in moved:
        operands_now = [narrow(x, op) if index in by_row[op] else x for index, x in enumerate(op.operands)]
        if op in gathers:
            op.result.replace_all_uses_with(operands_now[0])
        else:
            operands_now += [rows] * op.needs_places
            narrowed.update(zip(op.results, insert(op.with_rows(operands_now), op).results, strict=True))
    for op in reversed(moved):
        entry.block.erase_op(op)
