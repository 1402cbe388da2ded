"""The verdicts of one comparison in words, and what befell its runs. Nothing is decided here."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from firma_net.results.metrics import (
    ACCURACY,
    BYTES,
    BYTES_TO_TARGET,
    POOLED_ACCURACY,
    SECONDS,
    SECONDS_TO_TARGET,
    Metric,
)
from firma_net.results.records import WARM_UP, Run
from firma_net.studies.verdict import Point, group
from firma_net.units import FRACTION, format_seconds
from firma_net.views.text import counted, listed, node_name, percent, plain


def verdict_sentences(runs: Sequence[Run]) -> list[str]:
    """On accuracy, on time and bytes, and on the way to the target."""
    if len(runs) < 2:
        return []
    (point,) = group(runs)
    sentences = [_on_costs(point)]
    if any(run.trained for run in runs):
        sentences = [_on_accuracy(point), *sentences, _on_target(point, runs[0].target_accuracy)]
    return [plain(sentence) for sentence in sentences if sentence] or ["There is no winner to name."]


def _figures(point: Point, metric: Metric) -> str:
    """The best's figure against the next one's, or the range of those that tie."""
    verdict = point.verdict(metric)
    figures = [metric.write(verdict.ranked[label]) for label in verdict.tied]
    if verdict.leader and verdict.runner_up:
        return f"{figures[0]}; {verdict.runner_up} {metric.write(verdict.ranked[verdict.runner_up])}"
    return " to ".join(dict.fromkeys([figures[0], figures[-1]]))


def _on_accuracy(point: Point) -> str:
    verdict = point.verdict(ACCURACY)
    if verdict.standing == "none":
        return ""
    best, score = next(iter(verdict.ranked.items()))
    if verdict.standing == "trivial":
        majority = percent(point.majority_score(best, ACCURACY) or 0)
        return f"Always answering the commonest class scores {majority}, and no protocol is clearly better."
    if verdict.standing == "unopposed":
        return f"Only {best} has a final accuracy ({percent(score)})."
    what = "is the most accurate" if verdict.leader else "tie on accuracy, within the test set's noise"
    sentence = f"{listed(verdict.tied)} {what} ({_figures(point, ACCURACY)})"
    if set(verdict.tied) - set(senders := point.contenders(SECONDS)) and senders:
        sentence += ", so none clearly beats training alone"
    pooled = point.verdict(POOLED_ACCURACY).ranked
    if rivals := point.pooled_rival():
        own, other = (f"{label} {percent(pooled[label])}" for label in rivals)
        return f"{sentence}. The pooled test set disagrees on the order: {other}, {own}."
    return (
        f"{sentence}. Pooled, {best} is first too ({percent(pooled[best])})."
        if best in pooled
        else f"{sentence}."
    )


def _race(point: Point, time: Metric, size: Metric) -> str:
    phrases: list[str] = []
    subject: tuple[str, ...] = ()
    for metric, alone, tie in (
        (time, "is the fastest", "tie on time"),
        (size, "sends the least", "tie on bytes"),
    ):
        verdict = point.verdict(metric)
        phrase = f"{alone if verdict.leader else tie} ({_figures(point, metric)})"
        phrases.append(
            f"and {phrase}" if set(verdict.tied) == set(subject) else f"{listed(verdict.tied)} {phrase}"
        )
        subject = verdict.tied
    return (" " if phrases[1].startswith("and ") else "; ").join(phrases)


def _on_costs(point: Point) -> str:
    verdict = point.verdict(SECONDS)
    if len(verdict.ranked) > 1:
        return f"{_race(point, SECONDS, BYTES)}."
    for label, seconds in verdict.ranked.items():
        costs = f"{SECONDS.write(seconds)} and {BYTES.write(point.verdict(BYTES).ranked[label])}"
        return f"{label} takes {costs}, and has no rival that sent anything and ran in full."
    return ""


def _on_target(point: Point, target: float) -> str:
    verdict, goal = point.verdict(SECONDS_TO_TARGET), FRACTION.write(target)
    senders = point.contenders(SECONDS)
    reached = [label for label in point.runs if point.mean(label, SECONDS_TO_TARGET).value is not None]
    if not senders or not reached:
        return f"No protocol reaches {goal}." if senders else ""
    if point.is_trivial(reached[0], SECONDS_TO_TARGET):
        return f"Always answering the commonest class reaches {goal}, so set a higher target_accuracy."
    if len(verdict.ranked) < 2 or not verdict.tied:
        return f"{goal} is reached only by {listed(reached)}."
    alone = [label for label in reached if label not in senders]
    aside = f"; {listed(alone)} gets there alone" if alone else ""
    return f"To reach {goal}, {_race(point, SECONDS_TO_TARGET, BYTES_TO_TARGET)}{aside}."


def cautions(points: Sequence[Point]) -> list[str]:
    """What a reader must know before believing the verdicts. What holds at several points is said once."""
    counts = Counter(caution for point in points for caution in point.cautions())
    one_seed = all(len(runs) == 1 for point in points for runs in point.runs.values())
    if len(points) > 1 or not one_seed:  # otherwise the verdict's sentences say it, with the figures
        counts.update(
            f"{rivals[0]} scores best on the clients' own test samples, but {rivals[1]} on the pooled ones."
            for point in points
            if (rivals := point.pooled_rival())
        )
    found = [
        plain(text if count == len(points) else f"At {count:,} of {len(points):,} points: {text}")
        for text, count in counts.most_common()
    ]
    untuned = any(point.rates_are_in_doubt() for point in points)
    if one_seed and untuned:
        found.append("A lead may be one seed's or an untuned rate's; `firma-net sweep` tests both.")
    elif untuned:
        found.append("A lead may be an untuned rate's; vary training.learning_rate to see.")
    elif one_seed and any(len(point.runs) > 1 for point in points):
        found.append("One seed establishes no winner; `firma-net sweep --seeds 5` can.")
    return found


def incidents(runs: Sequence[Run]) -> list[str]:
    """What befell the runs. What befell several is said once."""
    whom = defaultdict(list)
    for run in runs:
        for incident in _incidents_of(run):
            whom[incident].append(plain(run.label))

    def subject(labels: list[str]) -> str:
        others = [plain(run.label) for run in runs if plain(run.label) not in labels]
        if len(labels) < 3 or len(others) > 1:
            return listed(labels, 9)
        return f"All but {others[0]}" if others else "All"

    return [f"{subject(labels)}: {incident}." for incident, labels in whom.items()]


def _incidents_of(run: Run) -> Iterator[str]:
    if run.private_head:
        layers = [plain(f"'{name}'") if name else "the whole model" for name in run.private_head]
        yield f"the private head is {listed(layers, 9)}"
    if run.stopped:
        done = f"{len(run.history):,} of {counted(run.planned_rounds, 'round')}"
        yield f"stopped after {done} ({plain(run.stopped)}), so not ranked"
    if run.empty_rounds:
        empty = f"{run.empty_rounds:,} of {counted(len(run.history), 'round')}"
        yield f"no client took part in {empty}" + (
            ", so not ranked on cost" if run.hollow and not run.stopped else ""
        )
    if (target := run.target_round) and target.phase == WARM_UP:
        yield f"reached {FRACTION.write(run.target_accuracy)} in warm-up, before any gossip"
    for kind, what in (
        ("training", "training diverged, and was undone,"),
        ("outputs", "the model diverged, with outputs that are not finite,"),
    ):
        if cases := [f"{node_name(d.client)} in round {d.round}" for d in run.divergences if d.kind == kind]:
            yield f"{what} for {listed(cases)}"
    if run.history and (idle := [node_name(c.node) for c in run.clients if not c.rounds_trained]):
        yield f"{listed(idle)} never trained a round"
    if len(away := [node for node in run.nodes if node.offline_seconds]) > 2:
        yield f"{listed([node_name(node.node) for node in away])} were offline at times"
    elif away:
        yield listed(
            [f"{node_name(n.node)} was offline for {format_seconds(n.offline_seconds)}" for n in away]
        )
    if cuts := dict.fromkeys(plain(outage.what) for outage in run.outages if outage.kind == "cut"):
        yield f"the network was cut ({listed(list(cuts))})"
