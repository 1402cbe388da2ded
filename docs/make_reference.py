"""Rewrites the key tables of scenario.md from the settings classes. A test holds the page to them."""

import json
import typing
from pathlib import Path

from firma_net.protocols.catalogue import BUILT_IN
from firma_net.scenario.model import Scenario
from firma_net.scenario.schema import default_of
from firma_net.settings import Settings

PAGE = Path(__file__).with_name("scenario.md")
MARK = "<!-- The tables below are written by `make docs`. -->\n"


def sections_in(annotation, path):
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation, path
    step = {dict: ".NODE", tuple: "[]"}.get(typing.get_origin(annotation), "")
    for argument in typing.get_args(annotation):
        yield from sections_in(argument, path + step)


def shown(default):
    text = default if isinstance(default, str) else json.dumps(default)
    return "" if default in (None, "", [], {}) else f"`{text}`"


def tables(section, path=""):
    yield f"\n### {f'`{path}`' if path else 'Top level'}\n\n| key | default | meaning |\n|---|---|---|"
    for key, field in section.model_fields.items():
        default = "required" if field.is_required() else shown(default_of(section, key))
        yield f"| `{key}` | {default} | {field.description} |"
    for key, field in section.model_fields.items():
        if key != "protocols":
            for inner, place in sections_in(field.annotation, f"{path}.{key}".lstrip(".")):
                yield from tables(inner, place)


def protocol_table():
    yield "\n### `protocols[]`\n\n| key | protocols, and their defaults | meaning |\n|---|---|---|"
    classes = {name: entry.options for name, entry in BUILT_IN.items()}
    for key in dict.fromkeys(key for options in classes.values() for key in options.model_fields):
        by_default = {}
        for name, options in classes.items():
            if key in options.model_fields:
                by_default.setdefault(shown(default_of(options, key)), []).append(name)
                meaning = options.model_fields[key].description
        groups = [
            " ".join(filter(None, ["all" if len(names) == len(classes) else ", ".join(names), default]))
            for default, names in by_default.items()
        ]
        yield f"| `{key}` | {'; '.join(groups)} | {meaning} |"


def page():
    introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return introduction + MARK + "\n".join([*tables(Scenario), *protocol_table()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
