"""One colour for each protocol, the same in the terminal and in the report.

The hues start from Okabe and Ito's set for colour-blind readers, at a lightness that has a contrast of 3:1
both on white and on a dark terminal. Stars are warm, the server-free cool, and `local` is grey. So many
colours are not distinct to every eye, so a view also tells its curves apart by a mark or a name.
"""

import itertools
from collections.abc import Sequence

BUILT_IN = {
    "fedavg": "#d55e00",
    "fedavg-ft": "#b98a00",
    "fedrep": "#cc6699",
    "rdfl": "#5f7a1a",
    "fibfl": "#a37ee8",
    "fibfl+": "#29a0c4",
    "fibfl++": "#1f74d8",
    "fibfl-lean": "#009e73",
    "local": "#808080",
    "fedbuff": "#d8384f",
    "hierfavg": "#9c6b45",
    "dpsgd": "#667099",
    "gossip": "#0d7f8a",
    "butterfly": "#6a62e0",
}
SPARE = ("#b43fb4", "#79a028", "#e0705c")


def colours(labels_and_protocols: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Returns "#rrggbb" by label. A built-in protocol's first label gets its fixed colour, others a spare."""
    listed = {protocol for _, protocol in labels_and_protocols}
    spares = itertools.cycle([*SPARE, *(colour for name, colour in BUILT_IN.items() if name not in listed)])
    unclaimed = dict(BUILT_IN)
    chosen: dict[str, str] = {}
    for label, protocol in labels_and_protocols:
        if label not in chosen:
            chosen[label] = unclaimed.pop(protocol, "") or next(spares)
    return chosen
