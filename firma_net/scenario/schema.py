"""The scenario's JSON Schema, by which editors complete and check a file. It is made from the settings."""

from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from firma_net.data.settings import PartitionSettings
from firma_net.network.faults import Availability
from firma_net.network.settings import ParameterSection
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.scenario.model import Scenario
from firma_net.wire.codecs import CodecSettings

_ALSO_A_WORD = (ParameterSection, CodecSettings, PartitionSettings, Availability)


class _AsTyped(GenerateJsonSchema):
    """Describes what users type. By default, pydantic would describe the parsed values."""

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described, section = super().model_schema(schema), schema["cls"]
        described["type"] = ["object", "null"]
        if issubclass(section, _ALSO_A_WORD):
            described["type"].append("string")
        for key, entry in described["properties"].items():
            entry.pop("title", None)
            entry.pop("default", None)
            if (default := default_of(section, key)) is not None:
                entry["default"] = default
        return described


def default_of(section: type[BaseModel], key: str) -> Any:
    """A key's default as it would be typed; None if it has none, or is a section."""
    field = section.model_fields[key]
    if field.is_required() or field.default_factory or field.validate_default:
        return None
    annotation: Any = Annotated[field.annotation, *field.metadata, None]
    return TypeAdapter(annotation).dump_python(field.default, mode="json")


def json_schema() -> dict[str, Any]:
    sections: list[type[BaseModel]] = [Scenario, *(entry.options for entry in BUILT_IN.values())]
    _, whole = models_json_schema([(s, "validation") for s in sections], schema_generator=_AsTyped)
    definitions = whole["$defs"]
    own = {"type": "string", "pattern": r"\.py:\w+$", "description": "Your own protocol: file.py:function."}
    entries: list[Any] = [{"enum": list(BUILT_IN)}, own, {"type": "object", "properties": {"name": own}}]
    for name, entry in BUILT_IN.items():
        options = definitions[entry.options.__name__]
        options["type"], options["properties"]["name"] = "object", {"const": name}
        if "extractor_epochs" in options["properties"]:
            options["properties"]["epochs"] = {"type": "integer", "description": "Sets both epoch counts."}
        entries.append({"$ref": f"#/$defs/{entry.options.__name__}"})
    definitions["Protocol"] = protocol = {"anyOf": entries}
    scenario = definitions.pop("Scenario")
    listed = {"type": "array", "items": {"$ref": "#/$defs/Protocol"}}
    description = Scenario.model_fields["protocols"].description
    scenario["properties"]["protocols"] = {"description": description, "anyOf": [listed, *protocol["anyOf"]]}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **scenario,
        "title": "firma-net scenario",
        "patternProperties": {"^x-": {"description": "Holds YAML anchors, and is otherwise passed over."}},
        "$defs": definitions,
    }
