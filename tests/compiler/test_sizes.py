import random

from tests.compiler.ir_text import entry
from woodstar.compiler.ir.sizes import product, resolve, symbol, symbol_name
from woodstar.compiler.ir.types import shape_of

a, b = symbol("a"), symbol("b")


def test_equal_sizes_have_one_form():
    assert (a + 1) * (a - 1) == a * a - 1
    assert product([2, a, 3, b]) == b * 6 * a
    assert len({a + b, b + a, 2 * a + b - a}) == 1
    assert a * 2 != a * a


def test_a_size_without_symbols_is_an_int():
    assert [(type(size), size) for size in (a - a, a * 0, 3 - a + a, product([]))] == [(int, n) for n in (0, 0, 3, 1)]


def test_only_a_bare_symbol_has_a_name():
    assert [symbol_name(size) for size in (a, a + b - b, 2 * a, a + 1, a * b, 1)] == ["a", "a", None, None, None, None]


def test_arithmetic_agrees_with_ints_and_survives_printing():
    for seed in range(30):
        draw = random.Random(seed)
        values = {"a": draw.randrange(100), "b": draw.randrange(100)}
        size, number = a, values["a"]
        for _ in range(6):
            other, other_number = draw.choice([(a, values["a"]), (b + 2, values["b"] + 2), (3, 3)])
            size, number = draw.choice(
                [
                    (size + other, number + other_number),
                    (other - size, other_number - number),
                    (size * other, number * other_number),
                ]
            )
        assert resolve(size, values) == number
        size = size + symbol("c")
        assert shape_of(entry(f"%x: f32[{size}]", "ws.yield(%x)").block.args[0]) == (size,)
