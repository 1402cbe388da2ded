"""`init` and `schema`, which help to write a scenario."""

import difflib
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from firma_net.cli.common import print_json, read_draft
from firma_net.errors import InputError
from firma_net.text import listed, plain

DEFAULT_EXAMPLE = "lossy_ring"
YAML_SUFFIXES = (".yaml", ".yml")


@click.command()
@click.argument("name", default=DEFAULT_EXAMPLE)
def init(name: str) -> None:
    """Write an example scenario here, with the files that it needs.

    NAME is an example, or a name for your own file, which then starts as a copy of lossy_ring.
    """
    folder = _examples_folder()
    examples = _examples(folder)
    source, target = _choose(name, examples)
    if source.is_dir():
        places = {path: target / path.relative_to(source) for path in _files(source)}
    else:
        places = {source: target}
    scenarios = {path: place for path, place in places.items() if path.suffix in YAML_SUFFIXES}
    contents = {place: path.read_bytes() for path, place in places.items()}
    needed: dict[Path, bytes] = {}
    for path, place in scenarios.items():
        # An example's comments give its path in a checkout, which is not where the copy goes.
        text = path.read_text(encoding="utf-8").replace(f"scenarios/{source.name}", _quoted(target))
        contents[place] = text.encode()
        needed |= {
            target.parent / file.relative_to(folder): file.read_bytes() for file in _named_in(path, folder)
        }
    written = _write_new(contents, needed)
    click.echo(f"Wrote {listed([plain(str(place)) for place in written], 6)}.")
    if not source.is_dir() and target.name != source.name:
        click.echo(f"It is the {source.stem} example under your name.")
    click.echo(f"Other examples: {', '.join(other for other, path in examples.items() if path != source)}.")
    first = min(scenarios, key=lambda path: path.stem != "digits")  # digits needs no download
    click.echo(f"\nNext:\n  firma-net {_command_for(first)} {_quoted(scenarios[first])}")


@click.command()
def schema() -> None:
    """Print the scenario's JSON Schema, for an editor."""
    from firma_net.scenario.schema import json_schema

    print_json(json_schema())


def _examples_folder() -> Path:
    """A wheel has the examples inside the package, and a checkout beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / "scenarios" if (package / "scenarios").is_dir() else package.parent / "scenarios"


def _examples(folder: Path) -> dict[str, Path]:
    return {
        path.stem: path
        for path in sorted(folder.iterdir())
        if path.suffix == ".yaml" or any(path.glob("*.yaml"))
    }


def _files(path: Path) -> list[Path]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in found if file.is_file() and "__pycache__" not in file.parts]


def _choose(name: str, examples: Mapping[str, Path]) -> tuple[Path, Path]:
    """Returns the example that `name` asks for, and the path of its copy."""
    path = Path(name.strip())
    if not path.name or path.name == ".." or not name.isprintable():
        raise InputError(f"'{name}' is no file name; the examples are {', '.join(examples)}")
    is_file_name = path.suffix.lower() in YAML_SUFFIXES
    word = re.sub("[- ]", "_", (path.stem if is_file_name else path.name).lower())
    spellings = {example.replace("-", "_"): example for example in examples}
    if word in spellings and not (is_file_name and examples[spellings[word]].is_dir()):
        source = examples[spellings[word]]
        if is_file_name:
            return source, path
        return source, path.with_name(source.name)
    parts = [spelling for spelling in spellings if len(word) > 3 and word in spelling]
    if not is_file_name and (close := difflib.get_close_matches(word, spellings, 1, 0.75) or parts):
        raise InputError(
            f"there is no example '{name}'; did you mean '{spellings[close[0]]}'? "
            f"For a file of your own by that name, write {name}.yaml"
        )
    return examples[DEFAULT_EXAMPLE], path if is_file_name else path.with_name(f"{path.name}.yaml")


def _named_in(scenario: Path, folder: Path) -> Iterator[Path]:
    """The files that a scenario names, as a path or as `file.py:function`."""
    for text in re.findall(r'"([^"]*)"', json.dumps(read_draft(scenario, ()).data)):  # every string in it
        path = (scenario.parent / text.partition(":")[0]).resolve()
        if folder in path.parents and (path.is_file() or "/" in text):
            yield from _files(path)


def _write_new(contents: dict[Path, bytes], needed: Mapping[Path, bytes]) -> list[Path]:
    """Writes all the files, or none if a name is taken. A `needed` file may already be there, unchanged."""
    try:
        contents |= {p: data for p, data in needed.items() if not p.is_file() or p.read_bytes() != data}
        if taken := [str(place) for place in contents if place.exists() or place.is_symlink()]:
            raise InputError(
                f"{listed(taken)} would be overwritten, so nothing was written; use another name or folder"
            )
        for place, content in contents.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            with place.open("xb") as file:
                file.write(content)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from None
    return list(contents)


def _command_for(scenario: Path) -> str:
    """Returns the command that the example is meant for: the first one that its comments show."""
    shown = re.search(r"firma-net (simulate|estimate|sweep)\b", scenario.read_text(encoding="utf-8"))
    if shown:
        return shown[1]
    return "sweep" if "sweep" in read_draft(scenario, ()).data else "simulate"


def _quoted(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
