"""`inspect` and `report`, which show a scenario before its run and the results after it."""

from pathlib import Path

import click

from firma_net.cli.common import console_for, print_json, read_draft, scenario_flags, stdout_kept_clear


@click.command()
@scenario_flags
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def inspect(file: Path, assignments: tuple[str, ...], as_json: bool) -> None:
    """Shards, ring order, message sizes and mixing; trains nothing."""
    with stdout_kept_clear(as_json):
        scenario = read_draft(file, assignments).check()

        from firma_net.studies.inspection import inspect_scenario
        from firma_net.views.terminal.inspection import print_inspection

        found = inspect_scenario(scenario)
    if as_json:
        print_json(found.summary())
    else:
        print_inspection(console_for(as_json), file.name, found)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def report(folder: Path) -> None:
    """Turn a run's or sweep's folder into a page, figures and a trace.

    Writes into DIR: report.html, which opens offline; figures/, as PDF and PNG; and trace.json, for Perfetto.
    """
    from firma_net.text import plain
    from firma_net.views import report as reporting

    click.echo(plain(str(reporting.report(folder))))
