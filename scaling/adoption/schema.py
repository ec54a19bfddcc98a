"""The JSON Schema of `poolcast.yaml`, for editors.

pydantic describes a value as it is once converted. An editor sees what was typed, so each conversion is tried on a few
samples, and the schema is widened to the forms that it turns out to take.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from scaling.config.configuration import Configuration

_COMMENTED_FIELD = re.compile(r"((?:^    # .*\n)+)    (\w+):", re.MULTILINE)
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def configuration_schema() -> str:
    schema = Configuration.model_json_schema(schema_generator=_AsTyped)
    header = {"$schema": _AsTyped.schema_dialect, "title": "poolcast.yaml"}
    return json.dumps(header | _with_standard_bounds(schema), indent=2) + "\n"


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        if not isinstance(dft, timedelta):
            return super().encode_default(dft)
        seconds = int(dft.total_seconds())
        return next((f"{seconds // n}{unit}" for unit, n in _UNITS if seconds and not seconds % n), f"{seconds}s")

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        return {"type": ["string", "number"], "pattern": r"^[0-9]+(\.[0-9]+)? ?[smhdSMHD]$", "minimum": 0}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        numbers = {"type": ["string", "number"]} if self._config.coerce_numbers_to_str else {}
        return super().str_schema(schema) | numbers

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        described = super().dict_schema(schema)
        return described | ({"additionalProperties": False} if "patternProperties" in described else {})

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        described.pop("title", None)
        for name, comment in descriptions_of(schema["cls"]):
            if name in described.get("properties", {}):
                described["properties"][name]["description"] = comment
        return described

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["function"]["type"] != "no-info":
            return described
        convert = schema["function"]["function"]
        if _converted(convert, "Word") == "word":
            described = self._in_any_case(described)
        others = list(_other_forms(convert))
        return {"anyOf": [described, *others]} if others else described

    def _in_any_case(self, described: JsonSchemaValue) -> JsonSchemaValue:
        """The choices themselves stay, for completion."""
        if "pattern" in described:
            return described | {"pattern": described["pattern"].replace("a-z", "A-Za-z")}
        choices = [word for part in described.get("anyOf", [described]) for word in self._choices(part)]
        pattern = "|".join(re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", w) for w in choices)
        return {"anyOf": [described, {"type": "string", "pattern": f"^({pattern})$"}]} if choices else described

    def _choices(self, described: JsonSchemaValue) -> list[str]:
        return list(self.resolve_ref_schema(described).get("enum", ()))


def _other_forms(convert: Callable[[Any], Any]) -> Iterator[JsonSchemaValue]:
    if _converted(convert, None) is not None:
        yield {"type": "null"}
    if isinstance(_converted(convert, True), dict):
        yield {"const": True}
        if _converted(convert, False) is None:
            yield {"const": False}
    if isinstance(_converted(convert, "word"), list):
        yield {"type": "string"}
    elif _converted(convert, "") not in ("", None):
        yield {"const": ""}
    if _converted(convert, 1) == "1":
        yield {"type": "integer", "minimum": 1, "maximum": 9}  # a zone


def _converted(convert: Callable[[Any], Any], sample: Any) -> Any:
    try:
        return convert(sample)
    except ValueError:
        return None


def descriptions_of(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """The comment above a field is its description."""
    for base in reversed(model.__mro__):
        if issubclass(base, BaseModel) and base is not BaseModel:
            for comment, name in _COMMENTED_FIELD.findall(inspect.getsource(base)):
                yield name, " ".join(line.removeprefix("    # ") for line in comment.splitlines())


def _with_standard_bounds(value: Any) -> Any:
    """On a converted value pydantic leaves a bound under its own name, which no editor knows."""
    if isinstance(value, list):
        return [_with_standard_bounds(each) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {key: each for key, each in value.items() if key not in _BOUNDS}
    bounds = {name: value[key] for key, name in _BOUNDS.items() if isinstance(value.get(key), int | float)}
    return {key: _with_standard_bounds(each) for key, each in kept.items()} | bounds
