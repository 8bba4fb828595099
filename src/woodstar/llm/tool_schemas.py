"""What the formats that are not JSON need to know about a parameter's JSON schema."""

from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

_DEFINITIONS = ("$defs", "definitions")
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_MAX_SCHEMAS = 64  # that one parameter's type is looked for in


def standing_alone(schema: Schema, root: Schema) -> Schema:
    """With the root's definitions, to which it may refer."""
    return {key: root[key] for key in _DEFINITIONS if key in root} | dict(schema)


def resolved(schema: object, root: Schema) -> Schema:
    """The schema, or the one of the root's definitions that it refers to."""
    match schema:
        case {"$ref": "#"}:
            return root
        case {"$ref": str(reference)}:
            section, _, name = reference.removeprefix("#/").partition("/")
            definitions = root.get(section)
            schema = definitions.get(name) if isinstance(definitions, Mapping) else None
    return schema if isinstance(schema, Mapping) else {}


def kinds_of(given: object, root: Schema, seen: set[int] | None = None) -> set[str]:
    """The JSON types that a schema names. `seen` ends references that go round."""
    schema, seen = resolved(given, root), set() if seen is None else seen
    if id(schema) in seen or len(seen) > _MAX_SCHEMAS:
        return set()
    seen.add(id(schema))
    match schema:
        case {"type": str(kind)}:
            return {kind}
        case {"type": list(kinds)}:
            return set(map(str, kinds))
        case {"enum": list(values)}:
            return set(map(kind_of, values))
        case {"const": value}:
            return {kind_of(value)}
        case {"anyOf": list(parts)} | {"oneOf": list(parts)} | {"allOf": list(parts)}:
            return {kind for part in parts for kind in kinds_of(part, root, seen)}
    return set()


def kind_of(value: object) -> str:
    return _TYPE_NAMES.get(type(value), "null")
