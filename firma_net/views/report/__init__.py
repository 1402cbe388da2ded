"""Turns a stored run or sweep into one HTML page, figures for a paper, and a trace."""

from pathlib import Path


def report(folder: str | Path) -> Path:
    """Write `report.html`, `figures/` and `trace.json` into a run's or sweep's folder. Returns the page."""
    from firma_net.views.report.files import write_report

    return write_report(Path(folder))
