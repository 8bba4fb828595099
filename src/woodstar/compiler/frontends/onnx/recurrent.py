"""RNN, GRU and LSTM: one loop over time around each one's cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.table import OPS, Lowering, choose
from woodstar.compiler.frontends.problems import Unsupported

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Each one's function, and which of alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[str | Lowering, tuple[str, ...]]] = {
    **{name.lower(): (name, ()) for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    **{name.lower(): (name, ("alpha",)) for name in ("LeakyRelu", "ThresholdedRelu", "Elu")},
    "hardsigmoid": ("HardSigmoid", ("alpha", "beta")),
    "affine": (lambda g, x, *, alpha=1.0, beta=0.0: x * alpha + beta, ("alpha", "beta")),
    "scaledtanh": (lambda g, x, *, alpha=1.0, beta=1.0: g.tanh(x * beta) * alpha, ("alpha", "beta")),
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class _Cell:
    """One direction's parameters: `weight` is [gates * hidden, hidden] and `bias` [gates * hidden]."""

    weight: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: Activation
    linear_before_reset: int
    input_forget: int


# Each takes the input's share of the gates and the states, and gives the new states, the hidden one first.
def _plain_step(g: Builder, cell: _Cell, x: Tensor, hidden: Tensor) -> list[Tensor]:
    return [cell.activations[0](cell.clip(x + hidden @ cell.weight.T + cell.bias))]


def _gru_step(g: Builder, cell: _Cell, x: Tensor, hidden: Tensor) -> list[Tensor]:
    gate, squash = cell.activations
    cut = 2 * hidden.shape[1]
    update, reset = g.split(gate(cell.clip(x[:, :cut] + hidden @ cell.weight[:cut].T + cell.bias[:cut])), 2, 1)
    weight, bias = cell.weight[cut:].T, cell.bias[cut:]
    past = reset * (hidden @ weight + bias) if cell.linear_before_reset else (reset * hidden) @ weight + bias
    return [(1 - update) * squash(cell.clip(x[:, cut:] + past)) + update * hidden]


def _lstm_step(g: Builder, cell: _Cell, x: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    gate, squash, squash_memory = cell.activations
    write, read, keep, fresh = g.split(x + hidden @ cell.weight.T + cell.bias, 4, 1)
    peepholes = None if cell.peepholes is None else g.split(cell.peepholes, 3)
    if peepholes:
        write, keep = write + peepholes[0] * memory, keep + peepholes[2] * memory
    write = gate(cell.clip(write))
    keep = 1 - write if cell.input_forget else gate(cell.clip(keep))
    memory = keep * memory + write * squash(cell.clip(fresh))
    if peepholes:
        read = read + peepholes[1] * memory
    return [gate(cell.clip(read)) * squash_memory(memory), memory]


def _activation(g: Builder, name: str, supplies: dict[str, Iterator[float]]) -> Activation:
    function, takes = choose(_ACTIVATIONS, name.lower(), "activation")
    lowering = OPS[function] if isinstance(function, str) else function
    given = {key: value for key in takes if (value := next(supplies[key], None)) is not None}
    return lambda x: lowering(g, x, **given)


def _unroll(
    g: Builder, step: Lowering, cell: _Cell, gates: Tensor, initial: list[Tensor], lengths: Tensor | None, back: bool
) -> tuple[list[Tensor], Tensor]:
    """Past its length a row keeps its state and gives zeros. So going back, it starts at its own last step."""
    steps = gates.shape[0]

    def body(index: Tensor, states: list[Tensor]) -> tuple[bool, list[Tensor], list[Tensor]]:
        time = -index + (steps - 1) if back else index
        new = step(g, cell, g.take(gates, time), *states)
        if lengths is None:
            return True, new, [new[0]]
        live = (time < lengths)[:, None]
        return True, [g.where(live, *pair) for pair in zip(new, states, strict=True)], [g.where(live, new[0], 0)]

    final, (history,) = g.loop(body, initial, trips=steps)
    history = g.ensure_shape(history, (steps, *initial[0].shape))
    return final, g.flip(history, 0) if back else history


def _recurrence(step: Lowering, defaults: Sequence[str], states: int) -> Lowering:
    def lower(
        g: Builder,
        x: Tensor,
        input_weight: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        lengths: Tensor | None = None,
        hidden: Tensor | None = None,
        memory: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Tensor]:
        def swap(tensor: Tensor) -> Tensor:
            return g.moveaxis(tensor, 0, 1) if layout else tensor

        def clamp(tensor: Tensor) -> Tensor:
            return tensor if clip is None else g.clip(tensor, -clip, clip)

        directions = choose(_DIRECTIONS, direction, "direction")
        names, count = activations or [*defaults] * len(directions), len(defaults)
        if len(names) < count * len(directions):
            raise Unsupported(f"it has {len(names)} activations, not {count * len(directions)}")
        supplies = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
        functions = [_activation(g, name, supplies) for name in names]
        x = swap(x)  # [time, batch, features]
        shape = (x.shape[1], weight.shape[2])
        if lengths is not None:
            g.check((lengths >= 0) & (lengths <= x.shape[0]), "A sequence can't have the length {}.", lengths)
        biases = g.zeros((len(directions), 2 * weight.shape[1]), x.dtype) if bias is None else bias
        finals, histories = [], []
        for way, back in enumerate(directions):
            input_bias, own_bias = g.split(biases[way], 2)
            peeps = None if peepholes is None else peepholes[way]
            own = functions[way * count : (way + 1) * count]
            cell = _Cell(weight[way], own_bias, peeps, own, clamp, linear_before_reset, input_forget)
            initial = [
                g.zeros(shape, x.dtype) if given is None else g.ensure_shape(swap(given)[way], shape)
                for given in (hidden, memory)[:states]
            ]
            final, history = _unroll(g, step, cell, x @ input_weight[way].T + input_bias, initial, lengths, back)
            finals.append(final)
            histories.append(history)
        every = g.stack(histories, 1)  # [time, directions, batch, hidden]
        return [
            g.moveaxis(every, 2, 0) if layout else every,
            *(swap(g.stack(each)) for each in zip(*finals, strict=True)),
        ]

    return lower


OPS.update(
    RNN=_recurrence(_plain_step, ("Tanh",), states=1),
    GRU=_recurrence(_gru_step, ("Sigmoid", "Tanh"), states=1),
    LSTM=_recurrence(_lstm_step, ("Sigmoid", "Tanh", "Tanh"), states=2),
)
