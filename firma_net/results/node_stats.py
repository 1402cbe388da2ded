"""Where one node's time and bytes go."""

from enum import IntEnum


class State(IntEnum):
    """What a node is doing. Where several apply, the last one listed counts."""

    WAITING = 0
    TRANSFER = 1  # a message of its own, or one for it, is under way
    COMPUTE = 2
    OFFLINE = 3


class NodeStats:
    """Call `update` after changing `transfers`, `computing` or `offline`."""

    __slots__ = (
        "_seconds",
        "_since",
        "computing",
        "dropped",
        "offline",
        "received",
        "sent",
        "state",
        "trained",
        "transfers",
    )

    def __init__(self) -> None:
        self.transfers = self.sent = self.received = self.trained = self.dropped = 0
        self.computing = self.offline = False
        self._seconds = [0.0] * len(State)
        self._since = 0.0
        self.state = 0  # a `State`, as a plain number, since most messages change it

    def update(self, now: float) -> None:
        """Charge the time since the last change to the old state, and work out the new one."""
        self._seconds[self.state] += now - self._since
        self._since = now
        self.state = 3 if self.offline else 2 if self.computing else 1 if self.transfers else 0

    def seconds(self, end: float) -> list[float]:
        """The time in each `State` up to `end`, which can lie a little before the last change."""
        seconds = self._seconds.copy()
        seconds[self.state] += max(end - self._since, 0)
        excess = max(self._since - end, 0)
        for state in State:
            cut = min(seconds[state], excess)
            seconds[state] -= cut
            excess -= cut
        return seconds
