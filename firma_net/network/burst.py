"""What moves through the queues: parts of messages, a burst of segments at a time."""

from collections.abc import Sequence
from math import inf

from firma_net.network.clock import Timer


class Part:
    """The share of a message that goes over one connection."""

    __slots__ = ("arrives", "left", "missing", "packet_bytes", "segments", "sent", "unsent")

    def __init__(self, segments: int, packet_bytes: float) -> None:
        self.segments = self.unsent = self.missing = segments
        self.packet_bytes = packet_bytes
        self.sent = 0.0  # with retransmissions
        self.left = False  # whether each segment has been sent once
        self.arrives = -inf  # of the latest segment so far


class Burst(Timer):
    """Evenly spaced segments of one connection, or their acknowledgements. It is its own timer.

    The timer is for the first segment, and the last follows `span` seconds later. The `lost` segments, which
    went after these, travel along so that the sender learns of them at the right time.
    """

    part: Part
    count: int
    lost: int
    span: float
    sent_at: float
    holes: Sequence[int] = ()  # the places of segments that a link has just dropped from its midst
    hop: int  # the place on its route of the next link
    due: float  # of its first acknowledgement, as it leaves the receiver
