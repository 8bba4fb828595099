"""What a bundle's `record` must look like. Anyone can mend a checksum, so nothing in it is used before this check.

A form is a type, a range of integers, a function that tests a value, `[form]` for a list of any length, a tuple of
forms for a list of that length, `{str: form}` for an object with any keys, or the keys that an object must have.
"""

from collections.abc import Callable
from typing import Any

from woodstar.formats.blocks import BLOCK_TYPES

_MAX_RANK = 64
_COUNT, _POSITIVE = range(2**31), range(1, 2**31)
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ("string", "bool", "float16", "float32", "float64", *_INTEGERS)


def fits(value: Any, form: Any) -> bool:
    match form:
        case type():
            return form is object or type(value) is form
        case range():
            return type(value) is int and value in form
        case list():
            return type(value) is list and all(fits(item, form[0]) for item in value)
        case tuple():
            return type(value) is list and len(value) == len(form) and all(map(fits, value, form))
        case dict() if str in form:
            return type(value) is dict and all(fits(item, form[str]) for item in value.values())
        case dict():
            return type(value) is dict and all(key in value and fits(value[key], each) for key, each in form.items())
    return bool(form(value))


def _either(*forms: Any) -> Callable[[Any], bool]:
    return lambda value: any(fits(value, form) for form in forms)


def _among(*names: str) -> Callable[[Any], bool]:
    return lambda value: value in names


def _between(least: float, most: float) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and least <= value <= most


def _is_stored_shape(value: Any) -> bool:
    return fits(value, [_POSITIVE]) and 1 <= len(value) <= 3


def _is_entry_name(value: Any) -> bool:
    """C takes it as UTF-8, which has no lone surrogates."""
    return type(value) is str and value.encode(errors="replace").decode() == value


def _is_spec(value: Any) -> bool:
    sizes = [_either(range(2**63), str, _NONE)]
    form = {"name": str, "dtype": _among(*_DTYPES), "shape": sizes, "default": object, "features": [_is_spec]}
    return fits(value, form) and len(value["shape"]) <= _MAX_RANK


def _is_template(value: Any) -> bool:
    form = {"templates": {str: str}, "tokens": {str: str}, "add_start": bool}
    return fits(value, form) and fits(value.get("variables", {}), dict)


def _is_sampling(value: Any) -> bool:
    form = {"sample": bool, "top_k": _COUNT, "top_p": _SHARE, "min_p": _SHARE, "repetition_window": _COUNT}
    form |= dict.fromkeys(("temperature", "repetition_penalty"), _between(0, 3.5e38))
    return fits(value, form) and fits(value.get("suppressed", []), [_COUNT])


_NONE = type(None)
_SHARE = _between(0, 1)

LANGUAGE = {
    "context": _POSITIVE,
    "outputs": _POSITIVE,
    "choices": _POSITIVE,
    "end_tokens": [_COUNT],
    "has_tokenizer": bool,
    "template": _is_template,
    "sampling": _is_sampling,
    "routed": (_between(1e-9, 1), _SHARE),
    "experts_per_token": _either(_POSITIVE, _NONE),
    "metadata": dict,
    "tensors": [(str, _among(*BLOCK_TYPES), _is_stored_shape, bool)],
    "folded": {str: (_among(*BLOCK_TYPES), _is_stored_shape, str)},
}

_SIGNATURE = {
    "name": _is_entry_name,
    "inputs": [_is_spec],
    "outputs": [_is_spec],
    "bags": [{str: _either(str, _NONE)}],
    "merging": _either([(str, _COUNT)], _NONE),
}
RANKING = {
    "signatures": lambda value: fits(value, [_SIGNATURE]) and value,
    "model": str,
    "files": {str: (range(2**63), range(2**63))},
    "table_type": str,
}
