"""`report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def report(folder: Path) -> None:
    """Turn a run's or sweep's folder into a page, figures and a trace.

    Writes into DIR: report.html, which opens offline; figures/, as PDF and PNG; and trace.json, for Perfetto.
    """
    from firma_net.views import report as reporting
    from firma_net.views.text import plain

    click.echo(plain(str(reporting.report(folder))))
