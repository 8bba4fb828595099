"""Adds to a step the calls that tell the pager of experts early. They run only when experts are paged.

A layer's choice is announced for all its products at once. Then the next layer's router is run on this layer's input,
which the residual stream changes only a little, and its choice is announced as a guess.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from woodstar.runtime.plan import Call, Operand, Plan, Repeat, Space, Stage, calls_in

_PAGES, _GUESSES, _TRIPS = "#pages", "#guesses", "#announced"
_X, _CHOSEN = 0, 2  # among a dot's inputs


@dataclass
class _Layer:
    """`products` use the choice, from the call `first` on. `router` makes it, from the call `router_at` on."""

    first: int
    chosen: Operand
    products: list[Call]
    router_at: int
    router: list[Call]

    def announce(self, chosen: Operand, *, certain: bool) -> Call:
        groups = [
            [x for x in call.inputs if x and x.space is Space.WEIGHT and len(x.shape) == 3] for call in self.products
        ]
        stacks = (stack for group in groups for stack in group)
        return Call("expect", (chosen, *stacks), (), (int(certain), *map(len, groups)), "expect")


def announce_experts(plan: Plan) -> Plan:
    (entry,) = plan.entries
    calls = list(calls_in(entry.stages))
    layers = _find_layers(calls)
    if not layers:
        return plan
    spare = 1 + max(x.index for call in calls for x in call.outputs if x.space is Space.SLOT)
    added: dict[int, list[Stage]] = {0: [_alone(Call("paging", (), (), (), "expect", (_PAGES, _GUESSES)))]}
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        stages = [_alone(layer.announce(layer.chosen, certain=True))]
        if following and layer.router and following.router:
            # The router's input may be overwritten before the announcement, so the guess is worked out at once.
            *routing, guess = _guess(layer, following, spare)
            added.setdefault(layer.router_at, []).append(Repeat(tuple(map(_alone, routing)), _GUESSES, _TRIPS))
            stages.append(Repeat((_alone(guess),), _GUESSES, f"{_TRIPS} guess"))
        added.setdefault(layer.first, []).append(Repeat(tuple(stages), _PAGES, _TRIPS))
    stages = [stage for index, call in enumerate(calls) for stage in (*added.get(index, ()), _alone(call))]
    return replace(plan, entries=(replace(entry, stages=tuple(stages)),))


def _alone(call: Call) -> Stage:
    return ((call,),)


def _find_layers(calls: Sequence[Call]) -> list[_Layer]:
    by_chooser: dict[int, _Layer] = {}
    for index, call in enumerate(calls):
        if call.kernel == "dot" and (chosen := call.inputs[_CHOSEN]):
            chooser = _writer(calls, index, chosen)
            if chooser not in by_chooser:
                by_chooser[chooser] = _Layer(index, chosen, [], *_router(calls, chooser))
            by_chooser[chooser].products.append(call)
    return list(by_chooser.values())


def _writer(calls: Sequence[Call], before: int, operand: Operand) -> int:
    """-1 if no call writes it."""
    return next((at for at in reversed(range(before)) if _slot(operand) in map(_slot, calls[at].outputs)), -1)


def _slot(operand: Operand) -> tuple[Space, int]:
    return operand.space, operand.index


def _computed(call: Call) -> list[Operand]:
    return [x for x in call.inputs if x and x.space is Space.SLOT]


def _router(calls: Sequence[Call], at: int) -> tuple[int, list[Call]]:
    """Back from the choice to the product that it comes from. There is none if anything else goes into it."""
    chain: list[Call] = []
    while at >= 0:
        call = calls[at]
        if call.kernel == "dot" and chain:
            product = _narrowed(call, _computed(chain[0])[0])
            return at, [product, *chain] if len(_computed(product)) == 1 else []
        if len(inputs := _computed(call)) != 1:
            break
        chain.insert(0, call)
        at = _writer(calls, at, inputs[0])
    return at, []


def _narrowed(dot: Call, wanted: Operand) -> Call:
    """The dot with only one of its outputs."""
    start = _CHOSEN + 1
    for output, matrices, arguments in zip(dot.outputs, dot.parameters[1::2], dot.parameters[2::2], strict=True):
        assert isinstance(matrices, int) and isinstance(arguments, int)
        end = start + 1 + matrices + arguments
        if _slot(output) == _slot(wanted):
            inputs = dot.inputs[: _CHOSEN + 1] + dot.inputs[start:end]
            return replace(dot, inputs=inputs, outputs=(output,), parameters=(dot.parameters[0], matrices, arguments))
        start = end
    raise AssertionError("the dot was found as that operand's writer")


def _guess(layer: _Layer, following: _Layer, spare: int) -> Iterator[Call]:
    """The following layer's router, on this one's input and in slots of its own; and then its announcement."""
    product = following.router[0]
    source, target = layer.router[0].inputs[_X], product.inputs[_X]
    assert source and target
    slots, fresh = {target.index: source.index}, count(spare)

    def moved(x: Operand) -> Operand:
        return replace(x, index=slots[x.index]) if x.space is Space.SLOT else x

    for call in following.router:
        inputs = tuple(x and moved(x) for x in call.inputs)
        slots |= {x.index: next(fresh) for x in call.outputs}
        yield replace(call, inputs=inputs, outputs=tuple(map(moved, call.outputs)), label="guess")
    yield following.announce(moved(following.chosen), certain=False)
