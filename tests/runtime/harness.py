"""Runs hand-made plans, on buffers that end at a guard page."""

import ctypes
import mmap
from dataclasses import dataclass

import numpy as np

from woodstar.runtime import _native
from woodstar.runtime.plan import Call, Entry, Operand, Plan, Port, Space, Weight, encode_program
from woodstar.runtime.plan_file import encode_plan

TYPE_NAMES = {np.dtype(np.float32): "f32", np.dtype(np.int32): "i32"}
PROT_NONE = 0


def guarded(array, alignment=1):
    """A copy whose end is as close to an unreadable page as the alignment allows."""
    array = np.ascontiguousarray(array)
    room = -(-array.nbytes // alignment) * alignment
    size = -(-room // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, PROT_NONE) == 0
    copy = memory[size - room :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@dataclass
class Packed:
    """A matrix, or a stack of them, as a file has it: `data` is [..., rows, row bytes]."""

    type: str
    data: np.ndarray
    columns: int

    def panels(self):
        matrices = self.data.reshape(-1, *self.data.shape[-2:])
        out = np.empty((len(matrices), _native.packed_size(self.type, matrices.shape[1], self.columns)), np.uint8)
        for matrix, into in zip(matrices, out, strict=True):
            _native.pack(self.type, guarded(matrix), self.columns, into)
        return out.ravel()


@dataclass
class MapProgram:
    instructions: list


class Draft:
    """Collects a plan's weights, constants and inputs while its calls are written."""

    def __init__(self):
        self.weights, self.weight_bytes, self.constants, self.ports, self.inputs = [], [], [], [], []

    def weight(self, value):
        if isinstance(value, Packed):
            type, shape, data = value.type, (*value.data.shape[:-1], value.columns), value.panels()
        else:
            type, shape, data = TYPE_NAMES[value.dtype], value.shape, value.ravel().view(np.uint8)
        self.weights.append(Weight(f"w{len(self.weights)}", type, shape, isinstance(value, Packed)))
        self.weight_bytes.append(guarded(data, 64))
        return Operand(Space.WEIGHT, len(self.weights) - 1, type, shape)

    def operand(self, value):
        if value is None:
            return None
        if isinstance(value, Packed):
            return self.weight(value)
        if isinstance(value, MapProgram):
            self.constants.append(encode_program(value.instructions))
            return Operand(Space.CONSTANT, len(self.constants) - 1, "i32", (len(value.instructions), 3))
        self.ports.append(Port(f"x{len(self.ports)}", TYPE_NAMES[value.dtype], value.shape))
        self.inputs.append(guarded(value))
        return Operand(Space.INPUT, len(self.ports) - 1, TYPE_NAMES[value.dtype], value.shape)

    def encode(self, entry, caches=()):
        return encode_plan(Plan((entry,), tuple(self.weights), tuple(self.constants), caches))


def one_call_per_stage(*calls):
    return tuple(((call,),) for call in calls)


class Runner:
    """Runs plans in this process, on one kernel level. `replay.Replayer` does the same in another program."""

    def __init__(self, level):
        self.level = level

    def run(self, plan, weights, inputs, outputs, threads):
        """Runs the entry `main`, and fills `outputs`."""
        _native.Context(_native.Program(plan, weights, self.level), threads).run("main", inputs, outputs)

    def outputs(self, plan, weights, inputs, threads, code=None):
        """Runs the entry `main` on any elements, and returns outputs of the sizes that it decides.

        `code` is what the assembler made of the plan's sources.
        """
        program = _native.Program(plan, weights, self.level)
        if code:
            program.install(*code)
        return _native.Context(program, threads).call("main", inputs)

    def steps(self, plan, weights, kv_type, steps, width, threads):
        """Each step is a list of (a sequence's number, tokens). Returns each step's logits for all its tokens."""
        program = _native.Program(plan, weights, self.level)
        context, store, sequences = _native.Context(program, threads), _native.KvStore(program, kv_type), {}
        results = [guarded(np.empty((sum(len(ids) for _, ids in step), width), np.float32)) for step in steps]
        for step, logits in zip(steps, results, strict=True):
            context.step([(sequences.setdefault(n, store.new_sequence()), ids, len(ids)) for n, ids in step], logits)
        return results

    def call(self, kernel, inputs, outputs, parameters=(), threads=2):
        """Runs one kernel. An output is given as a shape, or as an array of its shape and type."""
        draft = Draft()
        operands = tuple(map(draft.operand, inputs))
        results = [guarded(np.full(out, np.nan, np.float32) if isinstance(out, tuple) else out) for out in outputs]
        ports = tuple(Port(f"y{i}", TYPE_NAMES[out.dtype], out.shape) for i, out in enumerate(results))
        written = tuple(Operand(Space.OUTPUT, i, port.type, port.shape) for i, port in enumerate(ports))
        stages = one_call_per_stage(Call(kernel, operands, written, tuple(parameters)))
        plan = draft.encode(Entry("main", tuple(draft.ports), ports, stages))
        self.run(plan, draft.weight_bytes, draft.inputs, results, threads)
        return results[0] if len(results) == 1 else results
