"""Who won, and what a reader must know before believing it. A run that was not whole wins nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from firma_net.results.records import WARM_UP, Run
from firma_net.units import FRACTION, format_bytes, format_seconds
from firma_net.views.text import counted, listed, node_name, percent, plain

Summary = Mapping[str, Any]
RING_BIAS = 0.15  # by which the model is kinder to a ring than real TCP is; see docs/network.md


@dataclass(frozen=True)
class _Lead:
    """Who is ahead on one figure. Figures that read the same in the table are a tie."""

    labels: list[str]
    figures: str

    def phrase(self, alone: str, tied: str) -> str:
        return f"{alone if len(self.labels) == 1 else tied} ({self.figures})"


def _lead(runs: Sequence[Summary], key: str, write: Callable[[float], str], *, most: bool = False) -> _Lead:
    ranked = sorted(runs, key=lambda run: run[key], reverse=most)
    best = write(ranked[0][key])
    rival = next((run for run in ranked if write(run[key]) != best), None)
    figures = f"{best}, against {write(rival[key])} for {plain(rival['label'])}" if rival else best
    return _Lead([plain(run["label"]) for run in runs if write(run[key]) == best], figures)


def verdict(runs: Sequence[Run]) -> list[str]:
    """Sentences on accuracy, on time and bytes, and on the way to the target."""
    finished = [run.summary() for run in runs if not run.stopped and not run.hollow]
    if len(finished) < 2:
        if len(runs) < 2:
            return []
        who = f"Only {plain(finished[0]['label'])}" if finished else "No protocol"
        return [f"{who} ran in full, so there is no winner to name."]
    senders = [run for run in finished if run["topology"] != "none"]
    silent = [run for run in finished if run["topology"] == "none"]
    sentences = [_on_costs(senders, silent)]
    if all(run["accuracy"] is not None for run in finished):
        sentences = [_on_accuracy(finished, senders), *sentences, _on_target(senders, silent)]
    return [sentence for sentence in sentences if sentence]


def _labels(runs: Sequence[Summary]) -> str:
    return listed([plain(run["label"]) for run in runs])


def _on_accuracy(finished: Sequence[Summary], senders: Sequence[Summary]) -> str:
    lead = _lead(finished, "accuracy", percent, most=True)
    sentence = f"{listed(lead.labels)} {lead.phrase('is the most accurate', 'tie on accuracy')}"
    if senders and set(lead.labels) - {plain(run["label"]) for run in senders}:
        return f"{sentence}: no protocol beats training alone."
    return f"{sentence}."


def _race(first: _Lead, first_phrase: str, second: _Lead, second_phrase: str) -> str:
    joint = "and" if first.labels == second.labels else f"while {listed(second.labels)}"
    return f"{listed(first.labels)} {first_phrase} {joint} {second_phrase}"


def _on_costs(senders: Sequence[Summary], silent: Sequence[Summary]) -> str:
    if len(senders) < 2:
        if not senders:
            return ""
        run = senders[0]
        costs = f"{format_seconds(run['simulated_seconds'])} and {format_bytes(run['wire_bytes'])}"
        return f"{_labels(senders)} takes {costs} on the wire, and has no rival that sends anything."
    time, size = (
        _lead(senders, "simulated_seconds", format_seconds),
        _lead(senders, "wire_bytes", format_bytes),
    )
    fastest = time.phrase("finishes first", "tie on time")
    lightest = size.phrase("puts the fewest bytes on the wire", "tie on wire bytes")
    aside = f"Leaving aside {_labels(silent)}, with nothing to send, " if silent else ""
    return f"{aside}{_race(time, fastest, size, lightest)}."


def _on_target(senders: Sequence[Summary], silent: Sequence[Summary]) -> str:
    if not senders:
        return ""
    target = FRACTION.write(senders[0]["target_accuracy"])
    reached, alone = ([run for run in runs if run["round_to_target"]] for runs in (senders, silent))
    if not reached:
        return f"Only training alone reaches {target}." if alone else f"No protocol reaches {target}."
    if len(reached) == 1:
        return f"{target} is reached only by {_labels([*reached, *alone])}."
    time = _lead(reached, "seconds_to_target", format_seconds)
    size = _lead(reached, "wire_bytes_to_target", format_bytes)
    soonest = "takes the least time" if len(time.labels) == 1 else "tie on time"
    lightest = "needs the fewest bytes" if len(size.labels) == 1 else "tie on bytes"
    also = f", though {_labels(alone)} can get there with no exchange at all" if alone else ""
    return f"To reach {target}, {_race(time, soonest, size, lightest)}{also}."


def caveats(runs: Sequence[Run]) -> list[str]:
    """What befell the runs. What befell several is said once."""
    whom = defaultdict(list)
    for run in runs:
        for caveat in _caveats_of(run):
            whom[caveat].append(plain(run.label))
    timed = [run for run in runs if not run.stopped and not run.hollow and run.server_uplink]
    star = min((run.simulated_seconds for run in timed if run.topology == "star"), default=0)
    for run in timed:
        if run.topology == "ring" and star * (1 - RING_BIAS) < run.simulated_seconds < star:
            whom["the lead in time over the star is within the network model's error"].append(
                plain(run.label)
            )
    return [f"{listed(labels, 9)}: {caveat}." for caveat, labels in whom.items()]


def _caveats_of(run: Run) -> Iterator[str]:
    if run.stopped:
        done = f"{len(run.history):,} of {counted(run.planned_rounds, 'round')}"
        yield f"stopped after {done} ({plain(run.stopped)}), so not ranked"
    if run.empty_rounds:
        empty = f"{run.empty_rounds:,} of {counted(len(run.history), 'round')}"
        yield f"no weights arrived in time in {empty}{', so not ranked' * (run.hollow and not run.stopped)}"
    if (target := run.target_round) and target.phase == WARM_UP:
        yield f"reached {FRACTION.write(run.target_accuracy)} in warm-up, before any gossip"
    if run.divergences:
        cases = [f"{node_name(case.client)} in round {case.round}" for case in run.divergences]
        yield f"training diverged, and was undone, for {listed(cases)}"
    if run.history and (idle := [node_name(c.node) for c in run.clients if not c.rounds_trained]):
        yield f"{listed(idle)} never trained a round"
    if away := sorted((n for n in run.nodes if n.offline_seconds), key=lambda n: -n.offline_seconds):
        yield listed(
            [
                f"{node_name(n.node)} {'was offline ' * (not place)}for {format_seconds(n.offline_seconds)}"
                for place, n in enumerate(away)
            ]
        )
    if cuts := dict.fromkeys(plain(outage.what) for outage in run.outages if outage.kind == "cut"):
        yield f"the network was cut ({listed(list(cuts))})"
