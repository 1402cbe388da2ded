"""The commands. Each imports what it needs as it runs, so that `--help` answers at once."""

import click

from firma_net.cli.common import Commands
from firma_net.cli.init import init, schema
from firma_net.cli.predict import predict
from firma_net.cli.run import keys, run
from firma_net.cli.show import inspect, report
from firma_net.cli.simulate import estimate, simulate
from firma_net.cli.sweep import sweep, tune


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="firma-net")
def main() -> None:
    """Federated learning on a ring or a star: accuracy beside simulated time and bytes.

    Start with `firma-net init`, which writes an example scenario.
    """


for command in (simulate, estimate, inspect, sweep, tune, report, predict, run, keys, init, schema):
    main.add_command(command)
