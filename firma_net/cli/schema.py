"""`schema`."""

import click

from firma_net.cli.common import print_json


@click.command()
def schema() -> None:
    """Print the scenario's JSON Schema, for an editor."""
    from firma_net.scenario.schema import json_schema

    print_json(json_schema())
