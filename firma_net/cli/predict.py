"""`predict`, which scores new rows with a saved model."""

import warnings
from pathlib import Path

import click

from firma_net.cli.common import stdout_kept_clear
from firma_net.text import plain


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--protocol", metavar="LABEL", help="Whose model, if the folder has several protocols'.")
@click.option("--client", metavar="NAME", help="Whose model, where each client has its own.")
def predict(folder: Path, file: Path, protocol: str | None, client: str | None) -> None:
    """Print a CSV of predictions for FILE's rows, from a model that --save-models wrote to FOLDER."""
    with stdout_kept_clear(True), warnings.catch_warnings(record=True) as notes:
        from firma_net.learning import prediction
        from firma_net.results.logs import escape_formula

        answers = prediction.predict(folder, file, protocol=protocol, client=client)
    for note in notes:
        click.echo(f"note: {plain(str(note.message))}", err=True)
    safe = [
        value if not isinstance(value, str) or value.lstrip("-").isdecimal() else escape_formula(value)
        for value in answers["prediction"]
    ]
    table = answers.assign(prediction=safe)
    click.echo(table.to_csv(index_label="row", float_format="%.7g", lineterminator="\n"), nl=False)
