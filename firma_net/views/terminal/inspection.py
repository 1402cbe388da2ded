"""Prints what `inspect` found: the class mix, the ring's order, the messages and the mixing."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from firma_net.results.records import WARM_UP
from firma_net.studies.inspection import ROUND, WHOLE_RUN, Client, Inspection
from firma_net.text import counted, listed, percent, plain, server_bandwidth
from firma_net.units import format_bytes
from firma_net.views.budgets import planned_length
from firma_net.views.palette import colours
from firma_net.views.terminal.output import pad, say, shorten, show
from firma_net.views.terminal.tables import TableSection, label_cell, print_table

BARS = "▁▂▃▄▅▆▇█"
MAX_CLIENTS = 240  # in the picture of the class mix
MAX_IN_ONE_COLUMN = 24  # more clients than this are set in several columns
WIDEST_NAME = 20
INK = "#1f74d8"
STAGE_NAMES = {ROUND: "a round", WARM_UP: "warm-up round 1", WHOLE_RUN: "the whole run"}


def print_inspection(console: Console, title: str, found: Inspection) -> None:
    clients = found.clients
    train, test = sum(c.train_samples for c in clients), sum(c.test_samples for c in clients)
    length = planned_length(found.rounds, found.duration)
    plan = f"{counted(len(clients), 'client')}, {length}, seed {found.seed}"
    say(console, f"{plain(title)}: {plan}", "bold")
    say(console, f"{train:,} training and {test:,} test samples in {len(found.classes):,} classes")
    layers = f" ({plain(', '.join(found.head_layers))})" if any(found.head_layers) else ""
    say(
        console,
        f"{found.extractor_values:,} weights in the extractor and {found.head_values:,} in the head{layers}",
    )
    say(console, server_bandwidth(found.server_uplink, found.server_downlink))
    colour = colours([(protocol.label, protocol.protocol) for protocol in found.protocols])
    _print_class_mix(console, found)
    _print_regions(console, found)
    _print_ring(console, found)
    _print_traffic(console, found, colour)
    _print_mixing(console, found, colour)


def _heading(console: Console, title: str) -> None:
    show(console)
    show(console, [(f"{title} ", "bold"), ("─" * (min(console.width, 100) - len(title) - 1), "dim")])


def _bar(height: float) -> str:
    return BARS[min(round(height * (len(BARS) - 1)), len(BARS) - 1)] if height > 0 else " "


def _print_class_mix(console: Console, found: Inspection) -> None:
    _heading(console, "Class mix")
    clients = found.clients[:: math.ceil(len(found.clients) / MAX_CLIENTS)]
    classes, few = [plain(name) for name in found.classes], len(clients) <= MAX_IN_ONE_COLUMN
    names = [shorten(plain(client.name), WIDEST_NAME) for client in clients]
    name_width = max(6, *map(cell_len, names))
    notes = [_client_note(client, classes, few) for client in clients]
    note_heading = f"{'train':>7}{'test':>7}  commonest" if few else f"{'train':>7}"
    rest = name_width + 1 + max(map(cell_len, [note_heading, *notes]))
    room = max(console.width - rest, 10)
    classes_per_bar = math.ceil(len(classes) / room)
    starts = range(0, len(classes), classes_per_bar)
    counts = np.add.reduceat([client.class_counts for client in clients], starts, axis=1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cell = max(min(room // len(starts), max(3, 1 + max(map(cell_len, classes))), 13), 1) if few else 1
    ruler, by_name = _class_headings(classes, starts, cell)

    across = max((console.width + 3) // (rest + len(starts) * cell + 3), 1) if not few else 1
    down = math.ceil(len(clients) / across)
    header = f"{pad('client', name_width)} {ruler}{note_heading}   "
    show(console, [(header * math.ceil(len(clients) / down), "dim")])
    heights = shares / shares.max()
    for row in range(down):
        pieces = []
        for place in range(row, len(clients), down):
            bars = "".join((_bar(height) * max(cell - 1, 1)).ljust(cell) for height in heights[place])
            pieces += [(pad(names[place], name_width + 1), ""), (bars, INK), (f"{notes[place]}   ", "")]
        show(console, pieces)
    key = [f"A full bar is {shares.max():.0%} of a client's training samples, and a blank is none."]
    if not by_name:
        first_classes = classes if len(classes) <= 6 else [*classes[:6], "…"]
        key += [f"Classes count from 0 in this order: {', '.join(first_classes)}."]
    if classes_per_bar > 1:
        key += [f"Each bar stands for {classes_per_bar} classes."]
    if len(clients) < len(found.clients):
        key += [f"These are {len(clients)} of the {len(found.clients):,} clients; --json has them all."]
    say(console, " ".join(key), "dim")


def _client_note(client: Client, classes: Sequence[str], in_full: bool) -> str:
    note = f" {client.train_samples:>6,}"
    if not in_full:
        return note
    top = int(np.argmax(client.class_counts))
    share = client.class_counts[top] / client.train_samples
    return f"{note} {client.test_samples:>6,}  {shorten(classes[top], 12)} ({share:.0%})"


def _class_headings(classes: Sequence[str], starts: range, cell: int) -> tuple[str, bool]:
    """Returns the bars' headings, and whether they are the classes' names. Numbers replace long names."""
    if starts.step == 1 and all(cell_len(name) <= max(cell - 1, 1) or cell > 6 for name in classes):
        return "".join(pad(shorten(name, max(cell - 1, 1)), cell) for name in classes), True
    width, every = len(starts) * cell, 1 if cell > len(str(len(classes))) else 5 if cell > 1 else 10
    ruler = ""
    for start in starts[::every]:
        if len(ruler) + len(str(start)) <= width:
            ruler += str(start).ljust(every * cell)
    return ruler[:width].ljust(width), all(name == str(number) for number, name in enumerate(classes))


def _print_regions(console: Console, found: Inspection) -> None:
    members: dict[str | None, list[str]] = {found.server_region: ["the server"]}
    for client in found.clients:
        members.setdefault(client.region, []).append(plain(client.name))
    if any(members):
        _heading(console, "Regions")
        for region, names in members.items():
            say(console, f"{plain(region) if region else 'In no region'}: {listed(names, 12)}")


def _print_ring(console: Console, found: Inspection) -> None:
    _heading(console, "Ring order")
    if len(found.clients) <= 3:
        say(console, "Up to three clients can form only one ring.")
        return
    room = max(console.width - 14, 10)
    for name, ring in (("as listed", found.ring_before), ("after 2-opt", found.ring_after)):
        names = [shorten(plain(found.clients[client].name), WIDEST_NAME) for client in ring.order[:room]]
        pieces = []
        for client, similarity in zip(names, ring.similarities, strict=False):
            pieces += [(f"{client} ", ""), (f"{_bar(max(similarity, 1e-9))} ", INK)]
        pieces += [(names[0], "dim")]
        show(console, [(pad(name, 13), "bold"), (f"similarity {ring.cost:,.3f}", "")])
        if sum(cell_len(text) for text, _ in pieces) <= room:
            show(console, [(" " * 13, ""), *pieces])
            continue
        groups = np.array_split(ring.similarities, min(room, len(ring.order)))
        show(console, [(" " * 13, ""), ("".join(_bar(max(part.mean(), 1e-9)) for part in groups), INK)])
        show(console, [(" " * 13, ""), (_first_names(names, room), "")])
    users = [plain(protocol.label) for protocol in found.protocols if protocol.reorders]
    use = f"This order is used by {listed(users)}." if users else "No protocol here has `order: 2-opt`."
    say(console, f"2-opt saves {percent(found.ring_saving)} of it. {use}")
    key = (
        "A bar is the cosine similarity of neighbours' class mixes, from 0 to 1, and the ring's is their sum."
    )
    say(console, key, "dim")
    for protocol in found.protocols:
        if protocol.ring_order:
            names = [plain(found.clients[client].name) for client in protocol.ring_order[:room]]
            say(console, f"{plain(protocol.label)} has its own order: {_first_names(names, 2 * room)}")


def _first_names(names: Sequence[str], room: int) -> str:
    kept = list(names)
    while len(kept) > 1 and cell_len(", ".join(kept)) + 3 > room:
        kept.pop()
    return ", ".join(kept if len(kept) == len(names) else [*kept, "…"])


def _print_traffic(console: Console, found: Inspection, colour: Mapping[str, str]) -> None:
    _heading(console, "Messages")
    rows = []
    for protocol in found.protocols:
        for traffic in protocol.traffic:
            rows.append(
                [
                    protocol.label,
                    STAGE_NAMES.get(traffic.stage, traffic.stage),
                    f"{traffic.frame_bytes:,} B",
                    f"{traffic.messages:,}",
                    format_bytes(traffic.message_bytes),
                    format_bytes(traffic.busiest_node_bytes),
                ]
            )
    headings = ["protocol", "in", "frame", "messages", "bytes", "busiest node"]
    _print_by_protocol(console, headings, rows, colour, name_columns=2)
    key = "Frames are the largest of their stage, with no faults and before TCP's headers and resends."
    if scaled := [plain(protocol.label) for protocol in found.protocols if protocol.scaled_from_clients]:
        key += f" For {listed(scaled)}, a smaller run's round is multiplied up;"
        key += " `estimate` also counts any set-up and warm-up."
    if left_out := [plain(protocol.label) for protocol in found.protocols if not protocol.traffic]:
        key += f" {listed(left_out)} would take too long to count here; use `estimate`."
    say(console, key, "dim")


def _print_mixing(console: Console, found: Inspection, colour: Mapping[str, str]) -> None:
    rows = [
        [
            protocol.label,
            f"{mixing.weights}*" if mixing.in_use else mixing.weights,
            "last" if mixing.round is None else f"{mixing.round:,}",
            f"{mixing.retention:.3g}",
            f"{mixing.passes:,}",
            _format_modulus(mixing.spectrum.second_modulus),
            f"{mixing.spectrum.far_weight:.2g}",
            f"{mixing.spectrum.true_retention:.3f}",
        ]
        for protocol in found.protocols
        for mixing in protocol.mixing
    ]
    if rows:
        _heading(console, "Mixing")
        headings = ["protocol", "weights", "round", "retention", "passes", "modulus", "far side", "kept"]
        _print_by_protocol(console, headings, rows, colour, name_columns=3)
        key = (
            "* is in use. Modulus: the second largest among one pass's eigenvalues; the lower, the sooner "
            "clients agree. After a round's passes, far side is the weight of the farthest client, "
            "and kept is the true retention. The gate is left out, since it depends on training."
        )
        say(console, key, "dim")


def _format_modulus(modulus: float) -> str:
    """Writes enough digits to tell two moduli apart on a large ring, where all are nearly 1."""
    digits = 2 - math.floor(math.log10(1 - modulus)) if modulus < 1 - 1e-13 else 0
    return f"{modulus:.{max(digits, 4)}f}"


def _print_by_protocol(
    console: Console, headings: list[str], rows: list[list[str]], colour: Mapping[str, str], name_columns: int
) -> None:
    """Each row starts with a protocol's label, which is shown only in that protocol's first row."""
    cells, previous = [], None
    for label, *texts in rows:
        name = Text() if label == previous else label_cell(label, f"bold {colour[label]}")
        cells.append([name, *map(Text, texts)])
        previous = label
    dim_headings = [Text(heading, "dim") for heading in headings]
    print_table(console, dim_headings, [TableSection(cells)], name_columns=name_columns)
