"""One node's life, on any transport."""

from firma_net.errors import RunError, users_traceback
from firma_net.protocols.catalogue import definition
from firma_net.protocols.node import Node
from firma_net.protocols.options import Options


async def act(node: Node, name: str, options: Options) -> None:
    """Run the protocol, and then take leave. An error in it becomes a RunError that says where it struck."""
    try:
        await definition(options.name).function(node, options)
    except OSError as error:
        if error.filename is None and error.errno:  # the logs' disk, and not the protocol's doing
            raise
        raise _failure(node, name, options, users_traceback(error)) from error
    except Exception as error:
        ours = isinstance(error, RunError) and ":" not in options.name
        raise _failure(node, name, options, str(error) if ours else users_traceback(error)) from error
    if not node.is_server and options.topology != "star":
        node.host.rounds_skipped(node.total_rounds, None)  # if it stopped early, it holds no round open
    await node.post.close()


def _failure(node: Node, name: str, options: Options, cause: str) -> RunError:
    return RunError(f"{options.label} failed at node {name} in round {node.round}:\n{cause}")
