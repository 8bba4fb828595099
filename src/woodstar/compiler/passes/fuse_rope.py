"""Let attention rotate q and k as it reads them, where both turn by the same angles."""

from woodstar.compiler.ir.composites import Attention, Rope
from woodstar.compiler.ir.core import Entry
from woodstar.compiler.ir.op import producer
from woodstar.compiler.passes.editing import fuse


def fuse_rope(entry: Entry) -> None:
    for op in entry.ops:
        if not isinstance(op, Attention) or op.angles:
            continue
        cache, offsets, q, k, v, *sinks = op.operands
        q_rope, k_rope = producer(q, Rope), producer(k, Rope)
        if not (q_rope and k_rope and q.has_one_use() and k.has_one_use()):
            continue
        (plain_q, *angles), (plain_k, *k_angles) = q_rope.operands, k_rope.operands
        if angles == k_angles and q_rope.pairs == k_rope.pairs:
            fused = Attention(cache, offsets, plain_q, plain_k, v, *sinks, *angles, scale=op.scale, pairs=q_rope.pairs)
            fuse(op, fused, q_rope, k_rope)
