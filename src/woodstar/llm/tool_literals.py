"""The ways in which models write a call's arguments as literals that are not quite JSON: Python's, and Gemma's."""

import json
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from woodstar.errors import WoodstarError
from woodstar.llm.plain_values import MAX_DEPTH
from woodstar.llm.tool_formats import Call, Found, Signature, ToolFormat, Tools, read_json, repeated, skip_space
from woodstar.llm.tool_schemas import Schema, kinds_of, resolved, standing_alone

if TYPE_CHECKING:
    from woodstar.llm.grammar import Lark

_WORDS = {"True": True, "False": False, "None": None}
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})+|\\x[0-9a-fA-F]{2}|\\[\\'"/bfnrt]""")
_KEY = r"[^\s:=,'\"<>(){}\[\]]+"


class _Literals(ToolFormat):
    """Each reader takes a text and a place, returns what is there and where that ends, and may raise ValueError."""

    _key: ClassVar[re.Pattern[str]]

    @abstractmethod
    def _string(self, text: str, at: int) -> tuple[str, int] | None: ...

    def _value(self, text: str, at: int, depth: int) -> tuple[Any, int]:
        at = skip_space(text, at)
        if depth > MAX_DEPTH:
            raise ValueError("nested too deep")
        if text.startswith("{", at):
            return self._entries(text, at + 1, ":", "}", depth + 1)
        if text.startswith("[", at):
            items, (at, is_end) = [], _after_item(text, at + 1, "]", is_first=True)
            while not is_end:
                item, at = self._value(text, at, depth + 1)
                items.append(item)
                at, is_end = _after_item(text, at, "]")
            return items, at
        word = next((word for word in _WORDS if text.startswith(word, at)), None)
        return (_WORDS[word], at + len(word)) if word else self._string(text, at) or read_json(text, at)

    def _entries(self, text: str, at: int, sign: str, closer: str, depth: int = 0) -> tuple[dict[str, Any], int]:
        entries, (at, is_end) = {}, _after_item(text, at, closer, is_first=True)
        while not is_end:
            bare = self._key.match(text, at)
            key, at = self._string(text, at) or ((bare[0].rstrip(), bare.end()) if bare else ("", len(text)))
            if not text.startswith(sign, at := skip_space(text, at)):
                raise ValueError("no key")
            entries[key], at = self._value(text, at + 1, depth)
            at, is_end = _after_item(text, at, closer)
        return entries, at


def _after_item(text: str, at: int, closer: str, *, is_first: bool = False) -> tuple[int, bool]:
    """Where the next item starts, or else the list has ended; and whether it has."""
    at = skip_space(text, at)
    if not is_first and text.startswith(",", at):
        at, is_first = skip_space(text, at + 1), True
    if text.startswith(closer, at):
        return at + 1, True
    if not is_first or at == len(text):
        raise ValueError("no comma")
    return at, False


def _listed(lark: "Lark", entries: Sequence[tuple[str, bool]], comma: str) -> str:
    """The entries in order, each there if it is required and perhaps if not, with a comma between any two."""
    from_here, after_one = "", ""
    for entry, is_required in reversed(entries):
        with_it = f"{entry} {after_one}"
        from_here = lark.either([with_it] if is_required else [with_it, from_here or '""'])
        after_one = lark.either([f"({lark.literal(comma)} {entry}){'' if is_required else '?'} {after_one}"])
    return from_here


def _properties(schema: Schema) -> list[tuple[str, object, bool]]:
    """Each with its name, and whether it is required."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not isinstance(properties, Mapping) or not isinstance(required, list):
        raise WoodstarError("The JSON schema cannot be enforced: properties must be an object, and required a list.")
    unlisted: Schema = {str(name): {} for name in required if str(name) not in properties}
    return [(str(name), given, name in required) for name, given in {**properties, **unlisted}.items()]


class Pythonic(_Literals):
    """<|tool_call_start|>[f(key="value", other=2), ...]<|tool_call_end|>, as in LFM2."""

    openers = ("<|tool_call_start|>",)
    closers = ("<|tool_call_end|>",)
    mention = re.compile(r"<\|tool_call_start\|>(?=\s*[^\s\[])")
    last_characters = ">"
    _key = re.compile(_KEY)
    _name = re.compile(r"([^\s(\]]+)\(")
    # Templates show earlier calls with no escapes, so a quote ends a string only where one can end.
    _quoted = re.compile(r"""(['"])((?:\\.|[^\\])*?)\1(?=\s*[,:)}\]])""", re.DOTALL)

    def _string(self, text: str, at: int) -> tuple[str, int] | None:
        def unescaped(escape: re.Match[str]) -> str:
            as_json = escape[0].replace("\\x", "\\u00")
            return "'" if as_json == "\\'" else str(json.loads(f'"{as_json}"'))

        found = self._quoted.match(text, at)
        return (_ESCAPE.sub(unescaped, found[2]), found.end()) if found else None

    def read(self, text: str, tools: Tools) -> Found:
        calls: list[Call] = []
        at, is_end = skip_space(text, skip_space(text, len(self.openers[0])) + 1), False
        try:
            while not is_end and (name := self._name.match(text, at)):
                arguments, at = self._entries(text, name.end(), "=", ")")
                calls.append((name[1], arguments))
                at, is_end = _after_item(text, at, "]")
        except ValueError:
            return None
        # Without the closer, what looks like the list's end may lie within a string.
        return (calls, at) if is_end and text.startswith(self.closers[0], skip_space(text, at)) else None

    def write(self, calls: Sequence[Call]) -> str:
        def spelled(value: object) -> str:
            return repr(value) if value is None or isinstance(value, bool) else json.dumps(value, ensure_ascii=False)

        written = (f"{name}({', '.join(f'{k}={spelled(v)}' for k, v in given.items())})" for name, given in calls)
        return f"{self.openers[0]}[{', '.join(written)}]{self.closers[0]}"

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        call = lark.either(f'{lark.literal(f"{tool.name}(")} {self._arguments(lark, tool)} ")"' for tool in tools)
        more = f'(", " {call})*' if parallel else ""
        return {self.openers[0]: f'"[" {call} {more} "]" {lark.literal(self.closers[0])}'}

    def _arguments(self, lark: "Lark", tool: Signature) -> str:
        """A value is JSON, or else Python's own spelling where any value of that type will do."""
        spellings = {"string": r"/'([^'\\]|\\['\\nrt])*'/", "boolean": '"True" | "False"', "null": '"None"'}
        if tool.schema is None:
            entry = f'/{_KEY}/ "=" {lark.either([lark.json({}), *spellings.values()])}'
            return f'({entry} (", " {entry})*)?'
        entries = []
        for name, given, is_required in _properties(tool.schema):
            schema = given if isinstance(given, Mapping) else {}
            forms = [lark.json(standing_alone(schema, tool.schema), lenient=tool.lenient)]
            if schema.keys() <= {"type", "description", "title", "default", "examples"}:
                forms += (spellings[kind] for kind in sorted(kinds_of(schema, tool.schema) & spellings.keys()))
            elif isinstance(options := schema.get("enum"), list) and kinds_of(schema, tool.schema) == {"string"}:
                forms += (lark.literal(f"'{x}'") for x in options if isinstance(x, str) and not {"'", "\\"} & set(x))
            entries.append((f"{lark.literal(f'{name}=')} {lark.either(forms)}", is_required))
        return _listed(lark, entries, ", ")


class Gemma(_Literals):
    """<|tool_call>call:f{key:<|"|>value<|"|>,other:2}<tool_call|>. A string has no escapes."""

    openers = ("<|tool_call>",)
    closers = ("<tool_call|>",)
    inner = ('<|"|>',)
    mention = re.compile(r"<\w*\|?\w+>(?=\s*(?!call:)\S.{4})", re.DOTALL)
    last_characters = "}"
    ends_thought = True
    _key = re.compile(r"[^:,<{}\[\]]+")
    _head = re.compile(r"<[^>]+>\s*call:\s*([^\s{]+)\s*\{")

    def _string(self, text: str, at: int) -> tuple[str, int] | None:
        (quote,) = self.inner
        if not text.startswith(quote, at):
            return None
        end = text.index(quote, at + len(quote))
        return text[at + len(quote) : end], end + len(quote)

    def read(self, text: str, tools: Tools) -> Found:
        if head := self._head.match(text):
            try:
                arguments, end = self._entries(text, head.end(), ":", "}")
            except ValueError:
                return None
            return [(head[1], arguments)], end
        return None

    def grammar(self, lark: "Lark", tools: Sequence[Signature], *, parallel: bool) -> dict[str, str]:
        calls = (f"{lark.literal(f'call:{x.name}')} {_GemmaValues(lark, self.inner[0], x).arguments()}" for x in tools)
        rest = f"{lark.either(calls)} {lark.literal(self.closers[0])}"
        return {self.openers[0]: repeated(lark, self.openers[0], rest, parallel)}


class FunctionGemma(Gemma):
    openers = ("<start_function_call>",)
    closers = ("<end_function_call>",)
    inner = ("<escape>",)


class _GemmaValues:
    """Writes the grammar of one tool's arguments. A string is held only to its `enum` or `const`."""

    def __init__(self, lark: "Lark", quote: str, tool: Signature) -> None:
        self._lark, self._quote, self._lenient = lark, quote, tool.lenient
        self._root: Schema = tool.schema or {"type": "object"}
        self._rules: dict[int, str] = {}  # by their schemas' ids, so that one may refer to itself
        self._waiting: list[Schema] = []
        self._anything: Schema = {"type": ["string", "number", "boolean", "null", "array", "object"]}

    def arguments(self) -> str:
        whole = self._object(self._root)
        for schema in self._waiting:  # which grows meanwhile, and keeps the ids in use
            self._lark.define(self._rules[id(schema)], self._lark.either(self._forms(schema)))
        return whole

    def _value(self, given: object) -> str:
        schema = resolved(given, self._root)
        if not schema and isinstance(given, Mapping) and "$ref" in given:
            raise WoodstarError(f"The JSON schema cannot be enforced: it has no {given['$ref']!r:.100}.")
        schema = schema or self._anything
        if id(schema) not in self._rules:
            self._rules[id(schema)] = self._lark.declare()
            self._waiting.append(schema)
        return self._rules[id(schema)]

    def _forms(self, schema: Schema) -> list[str]:
        lark = self._lark
        match schema:
            case {"const": value}:
                return [lark.literal(self._spelled(value))]
            case {"enum": [_, *_] as values}:
                return [lark.literal(self._spelled(value)) for value in values]
            case {"$ref": _}:
                return [self._value(schema)]
            case {"anyOf": [_, *_] as parts} | {"oneOf": [_, *_] as parts} | {"allOf": [_] as parts}:
                return list(map(self._value, parts))
        kinds = kinds_of(schema, self._root) or ({"object"} if "properties" in schema else set(self._anything["type"]))
        forms = {
            "string": lambda: f"{lark.literal(self._quote)} {lark.through(self._quote)}",
            "array": lambda: self._array(schema),
            "object": lambda: self._object(schema),
        }
        return [
            forms[kind]() if kind in forms else lark.json({**schema, "type": kind}, lenient=self._lenient)
            for kind in sorted(kinds)
        ]

    def _array(self, schema: Schema) -> str:
        item, least, most = self._value(schema.get("items")), schema.get("minItems", 0), schema.get("maxItems")
        if type(least) is not int or not (most is None or (type(most) is int and most >= least >= 0)):
            raise WoodstarError("The JSON schema cannot be enforced: its minItems and maxItems leave no length.")
        others = f'("," {item}){{{max(least - 1, 0)},{"" if most is None else most - 1}}}' * (most is None or most > 1)
        return '"[" "]"' if most == 0 else f'"[" ({item} {others}){"" if least else "?"} "]"'

    def _object(self, schema: Schema) -> str:
        lark, others = self._lark, schema.get("additionalProperties", True)
        # The template sorts keys, so that is the order that the model knows.
        properties = sorted(_properties(schema), key=lambda entry: entry[0].lower())
        if not properties and others is not False:
            entry = f'/{_KEY}/ ":" {self._value(others)}'
            return f'"{{" ({entry} ("," {entry})*)? "}}"'
        entries = [(f"{lark.literal(f'{name}:')} {self._value(given)}", needed) for name, given, needed in properties]
        return f'"{{" {_listed(lark, entries, ",")} "}}"'

    def _spelled(self, value: object) -> str:
        if isinstance(value, Mapping):
            return "{" + ",".join(f"{key}:{self._spelled(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return f"[{','.join(map(self._spelled, value))}]"
        return f"{self._quote}{value}{self._quote}" if isinstance(value, str) else json.dumps(value)
