"""Writes a report's files. They are staged, so that a failure in drawing leaves the last report whole."""

import base64
import contextlib
import json
import re
import uuid
from dataclasses import dataclass
from pathlib import Path

import jinja2

from firma_net.errors import InputError, RunError
from firma_net.files import staged_files
from firma_net.studies.api import load
from firma_net.studies.findings import StudyResults

PAGE, TRACE, FIGURES = "report.html", "trace.json", "figures"


@dataclass(frozen=True)
class Picture:
    """A saved figure, as the page shows it."""

    name: str
    caption: str
    png: str  # in base64
    wide: bool


def write_report(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name one that simulate, estimate, sweep or run wrote")
    results = load(folder)
    if not results.runs:
        raise InputError(f"{folder} holds no finished run to report; its summary.json says why")
    try:
        with contextlib.ExitStack() as stack:
            staging = _enter_staging(stack, folder)
            _write_files(results, folder, staging)
            stale = _linked_figures(folder) - _linked_figures(staging)
        for name in stale:
            (folder / FIGURES / name).unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"the report was not written: {error}") from error
    return folder / PAGE


def _enter_staging(stack: contextlib.ExitStack, folder: Path) -> Path:
    # The name is unique, so it is neither a user's folder nor that of another report under way.
    scratch = folder / f".report-{uuid.uuid4().hex}"
    try:
        if (folder / FIGURES).is_file():
            raise InputError(f"{folder / FIGURES} is a file, where the report needs a folder; rename it")
        return stack.enter_context(staged_files(folder, scratch, last=PAGE))
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; copy it elsewhere first") from None


def _write_files(results: StudyResults, folder: Path, staging: Path) -> None:
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from firma_net.views.report import style
    from firma_net.views.report.outline import Outline
    from firma_net.views.report.trace import trace_of

    outline = Outline(results, folder)
    trace, omissions = trace_of(outline.activities)
    # Perfetto shows an escape such as \u8054 as it stands.
    (staging / TRACE).write_text(
        json.dumps(trace, separators=(",", ":"), ensure_ascii=False), encoding="utf-8"
    )

    def save(chart: style.Chart) -> Picture:
        figure, png = chart.figure, staging / FIGURES / f"{chart.name}.png"
        # The layout is computed once here, since matplotlib would otherwise redo it for each file.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png.with_suffix(".pdf"), metadata={"CreationDate": None})
        figure.savefig(png)
        wide = figure.get_figwidth() > style.COLUMN
        return Picture(chart.name, chart.caption, base64.b64encode(png.read_bytes()).decode(), wide)

    (staging / FIGURES).mkdir()
    with style.paper_style(outline.users_text()) as lacking:
        sections = [(title, lead, [*map(save, charts)]) for title, lead, charts in outline.sections()]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        outline=outline, sections=sections, omissions=omissions, lacking=lacking
    )
    (staging / PAGE).write_text(page, encoding="utf-8")


def _linked_figures(folder: Path) -> set[str]:
    """Returns the files in `figures/` that the folder's page links to. Any others are the user's."""
    try:
        page = (folder / PAGE).read_bytes()
    except FileNotFoundError:
        return set()
    return {name.decode() for name in re.findall(rb'<a href="figures/([a-z-]+\.p(?:df|ng))">', page)}
