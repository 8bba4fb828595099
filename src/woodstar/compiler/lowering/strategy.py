"""The choices that lowering makes, beyond a call for each op."""

from dataclasses import dataclass, field

from xdsl.ir import Block, Operation

from woodstar.compiler.codegen.regions import find_regions
from woodstar.compiler.lowering.clusters import Stages, ops_of, schedule
from woodstar.runtime.selection import Choices, ProductShape


@dataclass
class Strategy:
    """By default: the IR's order, and only precompiled kernels. `products` and `misses` are filled in on the way."""

    partitions: bool = False
    generates: bool = False
    tuned: Choices | None = None
    products: dict[ProductShape, None] = field(default_factory=dict)
    misses: list[str] = field(default_factory=list)
    _stages: dict[Block, Stages] = field(default_factory=dict)

    def stages(self, block: Block) -> Stages:
        if block not in self._stages:
            regions = find_regions(block, self.misses) if self.generates else []
            self._stages[block] = schedule(block, regions, self.partitions)
        return self._stages[block]

    def order(self, block: Block) -> list[Operation]:
        """The ops that have calls, and the yield."""
        assert block.last_op is not None
        units = (unit for stage in self.stages(block) for cluster in stage for unit in cluster)
        return [*(op for unit in units for op in ops_of(unit)), block.last_op]
