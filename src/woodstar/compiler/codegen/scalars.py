"""A map's scalar functions, step for step as native/kernels/scalars.h and activations.h compute them."""

from collections.abc import Sequence

from woodstar.compiler.codegen.writing import Body, number
from woodstar.compiler.ir.scalar import Formula, Number
from woodstar.compiler.ir.types import FLOATS
from woodstar.runtime.plan import DTYPES

_ACTIVATIONS = ("exp", "sigmoid", "silu", "tanh")
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint"}
_COMPARISONS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_DIVISIONS = ("floor_div", "trunc_div", "mod", "fmod")
_ALWAYS = {"select", "add", "sub", "mul", "div", "min", "max", "neg", "sign", "and", "or", "xor", "not"}


def type_of(element: str) -> str:
    return {"f32": "float", "f64": "double", "bool": "i1"}.get(element) or f"i{element[1:]}"


def obstacle(formula: Formula) -> str | None:
    """The first step that has no generated form: one that can fail, or that the C library computes."""
    elements = formula.elements
    if "string" in elements:
        return "a comparison or choice of strings"
    for name, operands in (step for step in formula.steps if isinstance(step, tuple)):
        element, place = elements[operands[-1]], operands[-1] - len(formula.leaves)
        fixed = step.value if place >= 0 and isinstance(step := formula.steps[place], Number) else -1
        if name in _DIVISIONS:
            fits = element not in FLOATS and fixed > 0
        elif name.startswith("shift_"):
            fits = 0 <= fixed < 8 * DTYPES[element].itemsize
        elif name in _ACTIVATIONS:
            fits = element == "f32"
        else:
            fits = name in _ALWAYS or name in _INTRINSICS or name in _COMPARISONS or name.startswith("to_")
        if not fits:
            return f"{name} of {element}"
    return None


def compute(body: Body, formula: Formula, leaves: Sequence[str]) -> str:
    values, elements = list(leaves), formula.elements
    for step in formula.steps:
        if isinstance(step, tuple):
            values.append(apply(body, step[0], elements[step[1][-1]], *(values[index] for index in step[1])))
        else:
            values.append(number(step.value, type_of(step.element)) if isinstance(step, Number) else number(step))
    return values[-1]


def apply(body: Body, name: str, element: str, *operands: str) -> str:
    type, a, b = type_of(element), operands[0], operands[-1]
    if name == "select":
        return body.select(a, type, *operands[1:])
    if name.startswith("to_"):
        return _convert(body, a, element, name.removeprefix("to_"))
    return (_of_floats if element in FLOATS else _of_integers)(body, name, element, a, b)


def _of_floats(body: Body, name: str, element: str, a: str, b: str) -> str:
    type = type_of(element)

    def test(relation: str, other: str) -> str:
        return body.value(f"fcmp {relation} {type} {a}, {other}")

    if name in _COMPARISONS:
        return test("une" if name == "not_equal" else "o" + _COMPARISONS[name], b)
    if name in ("min", "max"):  # NaN wins
        wins = body.value(f"or i1 {test('olt' if name == 'min' else 'ogt', b)}, {test('uno', a)}")
        return body.select(wins, type, a, b)
    if name == "sign":
        rest = body.select(test("olt", "0.0"), type, "-1.0", body.select(test("oeq", "0.0"), type, "0.0", a))
        return body.select(test("ogt", "0.0"), type, "1.0", rest)
    if name in _INTRINSICS:
        return body.intrinsic(_INTRINSICS[name], type, type, a)
    if name in _ACTIVATIONS:
        return _Activations(body).apply(name, a)
    return body.value(f"fneg {type} {a}" if name == "neg" else f"f{name} {type} {a}, {b}")


def _of_integers(body: Body, name: str, element: str, a: str, b: str) -> str:
    type, sign = type_of(element), "s" if element.startswith("i") else "u"

    def do(operation: str, left: str, right: str) -> str:
        return body.value(f"{operation} {type} {left}, {right}")

    if name in _COMPARISONS:
        return do(f"icmp {sign * name.startswith('less')}{_COMPARISONS[name]}", a, b)
    if name in ("min", "max"):
        return body.select(do(f"icmp {sign}{'lt' if name == 'min' else 'gt'}", a, b), type, a, b)
    if name == "abs":
        return body.select(do(f"icmp {sign}lt", a, "0"), type, do("sub", "0", a), a)
    if name == "sign":
        return body.select(do(f"icmp {sign}lt", a, "0"), type, "-1", body.select(do("icmp eq", a, "0"), type, "0", "1"))
    if name in _DIVISIONS:  # by a positive number
        rest = do(sign + "rem", a, b)
        result = rest if name.endswith("mod") else do(sign + "div", a, b)
        if name in ("trunc_div", "fmod"):
            return result
        return body.select(
            do(f"icmp {sign}lt", rest, "0"), type, do("add", result, b if name == "mod" else "-1"), result
        )
    if name in ("neg", "not"):
        return do("sub", "0", a) if name == "neg" else do("xor", a, "-1")
    return do({"shift_left": "shl", "shift_right": "ashr" if sign == "s" else "lshr"}.get(name, name), a, b)


def _convert(body: Body, x: str, source: str, target: str) -> str:
    given, wanted = type_of(source), type_of(target)
    if given == wanted:
        return x
    if target == "bool":
        return apply(body, "not_equal", source, x, number(0, given))
    if source in FLOATS and target not in FLOATS:
        return body.intrinsic("fptosi.sat" if target.startswith("i") else "fptoui.sat", wanted, given, x)
    narrows = DTYPES[target].itemsize < DTYPES[source].itemsize
    if source in FLOATS:
        operation = "fptrunc" if narrows else "fpext"
    elif target in FLOATS:
        operation = "sitofp" if source.startswith("i") else "uitofp"
    else:
        operation = "trunc" if narrows else "sext" if source.startswith("i") else "zext"
    return body.value(f"{operation} {given} {x} to {wanted}")


class _Activations:
    _ROUNDER = 1.5 * 2**23

    def __init__(self, body: Body) -> None:
        self._body = body

    def apply(self, name: str, x: str) -> str:
        if name == "tanh":
            return self._tanh(x)
        if name == "exp":
            return self._exp_of_any(x)
        falling = self._exp_of_any(self._body.value(f"fneg float {x}"))
        return self._do("fdiv", x if name == "silu" else 1, self._do("fadd", 1, falling))

    def _do(self, operation: str, *operands: str | float) -> str:
        texts = [x if isinstance(x, str) else number(x) for x in operands]
        if operation in ("fma", "fabs", "copysign"):
            return self._body.intrinsic(operation, "float", "float", *texts)
        return self._body.value(f"{operation} float {', '.join(texts)}")

    def _series(self, x: str, first: float, *others: float) -> str:
        total = number(first)
        for factor in others:
            total = self._do("fma", total, x, factor)
        return total

    def _exp(self, x: str) -> str:
        body, do = self._body, self._do
        shifted = do("fma", x, 1.44269504, self._ROUNDER)
        twos = do("fsub", shifted, self._ROUNDER)
        rest = do("fma", twos, float.fromhex("-0x1.7f7d1cp-20"), do("fma", twos, float.fromhex("-0x1.62e4p-1"), x))
        series = self._series(rest, 0.00829031505, 0.0418979302, 0.166676357, 0.499991506, 0.999999702, 1)
        exponent = body.value(f"shl i32 {body.value(f'bitcast float {shifted} to i32')}, 23")
        power = body.value(f"bitcast i32 {body.value(f'add i32 {exponent}, {127 << 23}')} to float")
        return body.select(do("fcmp olt", x, -87), "float", "0.0", do("fmul", series, power))

    def _exp_of_any(self, x: str) -> str:
        select, do = self._body.select, self._do
        is_large = do("fcmp ogt", x, 88)
        powers = self._exp(
            select(is_large, "float", select(do("fcmp ogt", x, 89), "float", "88.0", do("fsub", x, 1)), x)
        )
        return select(is_large, "float", do("fmul", powers, 2.71828183), powers)

    def _tanh(self, x: str) -> str:
        do = self._do
        size, square = do("fabs", x), do("fmul", x, x)
        series = self._series(square, 62 / 2835, -17 / 315, 2 / 15, -1 / 3)
        falling = self._exp(do("fmul", -2, size))
        near, far = (
            do("fma", do("fmul", series, square), size, size),
            do("fdiv", do("fsub", 1, falling), do("fadd", 1, falling)),
        )
        return do("copysign", self._body.select(do("fcmp olt", size, 0.3), "float", near, far), x)
