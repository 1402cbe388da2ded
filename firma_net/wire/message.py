"""The one kind of message that nodes exchange."""

from dataclasses import dataclass, field
from typing import Any

Fields = dict[str, Any]  # numbers, bytes and numpy arrays

# The two fields that a codec compresses. Any other array travels as it is.
WEIGHTS = "weights"  # the sender's shared weights, or the stretch of them that starts at the field `offset`
UPDATE = "update"  # a change to the shared weights


@dataclass(slots=True)
class Message:
    """Its content never changes once it is sent: several connections may hold the same one."""

    kind: str
    round: int  # 0 is the set-up
    step: int  # which exchange of that round
    fields: Fields
    asks: bool = True  # the sender waits for the receiver's value; an answer does not
    standing: bytes = b""  # what rarely changes, and so travels on a connection only when it has
    written: bytes | int = field(default=0, compare=False, repr=False)  # its plain frame, or that one's size

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]
