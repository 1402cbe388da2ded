"""Writes the page's sentences: the answer that opens it, and the notes under its table."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from firma_net.results.metrics import SECONDS, SECONDS_TO_TARGET, Metric
from firma_net.results.records import Run
from firma_net.studies.axes import Axis
from firma_net.studies.break_even import BreakEven, break_evens
from firma_net.studies.verdict import Point, at_equal_time, group, labels_of
from firma_net.text import counted, listed, plain
from firma_net.views import budgets
from firma_net.views.report.strip import MARKED_CROSSINGS
from firma_net.views.sentences import cautions, incidents, sweep_incidents, verdict_sentences

LISTED_BREAK_EVENS = 3  # for each metric
_WITH_NO_LEADER = {
    "tie": "the best are tied within the noise",
    "trivial": "{} does as well",
    "none": "there is nothing to compare",
    "out of time": "the best run out of time",
}


class Answer(NamedTuple):
    opening: list[str]
    rest: list[str]


def of_run(runs: Sequence[Run], metrics: Sequence[Metric]) -> Answer:
    if not (sentences := verdict_sentences(runs)):
        figures = [(metric, metric.read(runs[0])) for metric in metrics if not metric.to_target]
        known = [f"{metric.title} {metric.write(v)}" for metric, v in figures if not isinstance(v, str)]
        sentences = [f"{plain(runs[0].label)} has no rival here: {listed(known) or 'it stopped early'}."]
    return Answer(sentences, incidents(runs) + cautions(group(runs)))


def by_importance(points: Sequence[Point], metrics: Sequence[Metric]) -> list[Metric]:
    """Orders the metrics that rank the protocols.

    Runs at equal time are ranked on their score first, and not on time at all. For others the time to the
    target comes first, or the whole time if fewer than half of the points can be compared on that.
    """
    if at_equal_time(run for point in points for run in point.all_runs):
        first, metrics = points[0].score, [metric for metric in metrics if metric is not SECONDS]
    else:
        verdicts = [point.verdict(SECONDS_TO_TARGET) for point in points]
        compared = [verdict for verdict in verdicts if len(verdict.ranked) > 1 and verdict.tied]
        first = SECONDS_TO_TARGET if 2 * len(compared) >= len(points) else SECONDS
    return sorted(metrics, key=lambda metric: metric is not first)


def of_sweep(points: Sequence[Point], keys: Sequence[Axis], metrics: Sequence[Metric]) -> Answer:
    runs = [run for point in points for run in point.all_runs]
    if all(len(point.runs) < 2 for point in points):
        alone = listed([plain(label) for label in labels_of(points)])
        opening = f"No point has two protocols to compare, so the figures show {alone} with no rival."
        return Answer([opening], sweep_incidents(runs))
    sentences = []
    for metric in metrics:
        sentences.append(_tally(points, metric))
        if len(keys) == 1:
            sentences += _break_evens(points, keys[0], metric)
    senders = {label for point in points for label in point.contenders(SECONDS)}
    silent = listed([plain(label) for label in labels_of(points) if label not in senders])
    opening_lines, rest = sentences[:2], sentences[2:]
    if note := budgets.duration_note(runs):
        opening_lines.insert(0, note)
    if silent:
        rest.insert(0, f"On time and bytes, the comparison leaves aside {silent}, with nothing to send.")
    return Answer(opening_lines, rest + sweep_incidents(runs) + cautions(points))


def _tally(points: Sequence[Point], metric: Metric) -> str:
    verdicts = [point.verdict(metric) for point in points]
    by_standing: Counter[str] = Counter(verdict.standing for verdict in verdicts)
    won = Counter(v.winner for v in verdicts if v.winner)
    ahead = Counter(v.leader for v in verdicts if v.leader and not v.winner)

    def at(count: int) -> str:
        if count == len(points):
            return f" at all {count:,} points" if count > 1 else ""
        return f" at {count:,} of {counted(len(points), 'point')}"

    def standings(counts: Counter[str], verb: str) -> str:
        (label, count), *others = counts.most_common()
        return listed([f"{plain(label)} {verb}{at(count)}", *(f"{plain(o)} at {n:,}" for o, n in others)], 6)

    parts = [standings(won, "wins")] if won else []
    if ahead:
        one_seed = all(len(runs) == 1 for point in points for runs in point.runs.values())
        if one_seed:
            doubt = "in one seed, which establishes no winner"
        elif len(points) > 1:
            doubt = "but the seeds support no winner there"
        else:
            doubt = "but the seeds support no winner"
        parts.append(f"{standings(ahead, 'is ahead')}, {doubt}")
    for standing, phrase in _WITH_NO_LEADER.items():
        if count := by_standing[standing]:
            parts.append(phrase.format(points[0].trivial_answer) + at(count))
    return f"On {metric.title}, {'; '.join(parts)}."


def _break_evens(points: Sequence[Point], key: Axis, metric: Metric) -> list[str]:
    """Words the break-evens. Those that the seeds establish come first, and then those between leaders."""
    leaders = {point.verdict(metric).leader for point in points}

    def rank(pair: BreakEven) -> tuple[bool, int, int]:
        outsiders = {pair.first, pair.second} - leaders
        established = any(crossing.is_established for crossing in pair.crossings)
        return not established, len(outsiders), len(pair.crossings)

    def sentence(pair: BreakEven) -> str:
        if len(pair.crossings) <= MARKED_CROSSINGS:
            return pair.sentence()
        return f"{pair.first} and {pair.second} change places {len(pair.crossings):,} times."

    pairs = sorted((pair for pair in break_evens(points, key, metric) if pair.crossings), key=rank)
    sentences = [plain(f"Along {key.key}, on {metric.title}, {sentence(pair)}") for pair in pairs]
    if len(pairs) <= LISTED_BREAK_EVENS:
        return sentences
    more = counted(len(pairs) - LISTED_BREAK_EVENS, "more pair")
    return [*sentences[:LISTED_BREAK_EVENS], f"summary.json has the break-evens of {more}."]
