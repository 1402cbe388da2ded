"""A report's files are made aside and then moved, so that a failure leaves the last report whole."""

import base64
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jinja2

from firma_net.errors import InputError, RunError
from firma_net.results.folder import Results
from firma_net.studies.api import load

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
        if (folder / FIGURES).is_file():
            raise InputError(f"{folder / FIGURES} is a file, where the report needs a folder; rename it")
        staging = tempfile.TemporaryDirectory(prefix=".report-", dir=folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; copy it elsewhere first") from None
    try:
        with staging as made:
            _make(results, folder, Path(made))
            _publish(Path(made), folder)
    except OSError as error:
        raise RunError(f"the report was not written: {error}") from error
    return folder / PAGE


def _make(results: Results, folder: Path, made: Path) -> None:
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from firma_net.views.report import style
    from firma_net.views.report.outline import Outline
    from firma_net.views.report.trace import trace_of

    outline = Outline(results, folder)
    trace, omissions = trace_of(outline.activities)
    # Perfetto shows an escape such as \u8054 as it stands.
    (made / TRACE).write_text(json.dumps(trace, separators=(",", ":"), ensure_ascii=False), encoding="utf-8")

    def save(chart: style.Chart) -> Picture:
        figure, png = chart.figure, made / FIGURES / f"{chart.name}.png"
        # Left to the figure, the layout would be made for each file, with a drawing of its own.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(png.with_suffix(".pdf"), metadata={"CreationDate": None})
        figure.savefig(png)
        wide = figure.get_figwidth() > style.COLUMN
        return Picture(chart.name, chart.caption, base64.b64encode(png.read_bytes()).decode(), wide)

    (made / FIGURES).mkdir()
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
    (made / PAGE).write_text(page, encoding="utf-8")


def _publish(made: Path, folder: Path) -> None:
    """Of the files in `figures/`, only those that the last page linked to are ours to remove."""
    last = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    stale = {name.decode() for name in re.findall(rb'<a href="figures/([a-z-]+\.p(?:df|ng))">', last)}
    (folder / FIGURES).mkdir(exist_ok=True)
    for figure in list((made / FIGURES).iterdir()):
        figure.replace(folder / FIGURES / figure.name)
        stale.discard(figure.name)
    for name in stale:
        (folder / FIGURES / name).unlink(missing_ok=True)
    for name in (TRACE, PAGE):
        (made / name).replace(folder / name)
