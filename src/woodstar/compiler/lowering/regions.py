"""The call that runs a region's generated function."""

from woodstar.compiler.codegen.loops import region_function
from woodstar.compiler.codegen.regions import Region
from woodstar.compiler.costs import cost
from woodstar.compiler.ir.core import Map, Reduce, Reshape
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import greatest
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.lowering.buffers import Buffers
from woodstar.compiler.lowering.dispatch import plan_parameters
from woodstar.runtime.plan import MAX_CALL_PARAMETERS, Call


def region_call(region: Region, buffers: Buffers) -> Call | None:
    (source, sizes), result = region_function(region), region.ops[-1].result
    if len(sizes) >= MAX_CALL_PARAMETERS:
        return None
    # Without its temporaries, it takes about half of what its ops would.
    row_cost = sum(map(cost, region.ops)) // greatest(2 * shape_of(result)[0], 1)
    label = "generated " + ",".join(dict.fromkeys(step for op in region.ops for step in _steps(op)))
    inputs = tuple(map(buffers.view, region.inputs))
    return Call("region", inputs, (buffers.view(result),), plan_parameters(row_cost, *sizes), label, source=source)


def _steps(op: Op) -> list[str]:
    if isinstance(op, Map):
        return op.formula.functions
    return [] if isinstance(op, Reshape) else [op.kind if isinstance(op, Reduce) else op.name.removeprefix("ws.")]
