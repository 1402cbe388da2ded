"""Words what `tune` found: each protocol's settings, the Pareto front, and what to deploy."""

from collections.abc import Callable, Iterator, Sequence

from firma_net.results.metrics import (
    BYTES,
    BYTES_TO_TARGET,
    COSTS,
    SCORES,
    SECONDS,
    SECONDS_TO_TARGET,
    Metric,
)
from firma_net.results.records import Run
from firma_net.studies.grid import describe
from firma_net.studies.verdict import Point, at_equal_time, dominated
from firma_net.views.budgets import runs_at
from firma_net.views.text import listed, plain

_CONSTRAINTS: dict[str, Callable[[Run], bool]] = {
    "With no server": lambda run: not run.has_server,
    "With no server and private heads": lambda run: (
        not run.has_server and bool(run.tuning and run.tuning.keeps_head_private)
    ),
}


def chosen_settings(point: Point) -> list[str]:
    lines = []
    for label, run in _first_runs(point).items():
        if run.tuning and run.tuning.settings:
            line = f"For {label}, the validation rows chose {describe(run.tuning.settings)}."
            if edges := listed(run.tuning.at_edge):
                line += f" That is at the edge of what was tried for {edges}, so a wider range may do better."
            lines.append(plain(line))
    return lines


def recommendation(point: Point) -> list[str]:
    """Empty unless the runs were tuned."""
    if not (tuning := point.first_run.tuning):
        return []
    goal = (SCORES | {cost.name: cost for cost in COSTS})[tuning.goal]
    runs = _first_runs(point)
    senders = [label for label in runs if runs[label].communicates]
    overall, words = _pick(point, senders or list(runs), goal)
    sentences = [f"Overall: {words}."]
    if goal.is_cost and not point.verdict(goal).ranked and (scores := point.verdict(point.score).ranked):
        sentences.append(
            f"The best {point.score.title} was {point.score.write(next(iter(scores.values())))}. Where no "
            "candidate reached the target, the best score chose. Try an easier target, or a longer run."
        )
    best = overall
    for constraint, allows in _CONSTRAINTS.items() if overall else ():
        if not (allowed := [label for label in senders if allows(runs[label])]):
            words = "the scenario lists no such protocol"
        elif best in allowed:
            words = f"still {best}"
        else:
            best, words = _pick(point, allowed, goal)
            if overall and best:
                words += f". Beside {overall}, that costs {_price(point, overall, best, goal)}"
        sentences.append(f"{constraint}: {words}.")
    for label in runs if overall and senders else ():
        lead, noise = point.lead(overall or "", label, point.score)
        if label not in senders and lead.value is not None and lead.value <= noise:
            lead, noise = point.lead(overall or "", label, point.pooled_score)
            rival = f"{label}, which exchanges nothing,"
            if (lead.value or 0) > noise:
                sentences.append(f"{overall} clearly beats {rival} only on the pooled test set.")
            else:
                sentences.append(f"{overall} does not clearly beat {rival} on either test set.")
    return list(map(plain, [*sentences, *_front(point, senders, goal)]))


def _first_runs(point: Point) -> dict[str, Run]:
    return {label: next(iter(runs.values())) for label, runs in point.runs.items()}


def _second(point: Point, goal: Metric) -> Metric:
    """What decides between those that tie."""
    return point.score if goal.is_cost else BYTES if at_equal_time(runs_at(point)) else SECONDS


def _compared(point: Point, goal: Metric) -> list[Metric]:
    costs = (SECONDS_TO_TARGET, BYTES_TO_TARGET) if goal.is_cost else (_second(point, goal), BYTES)
    return list(dict.fromkeys((goal, point.score, *costs)))


def _pick(point: Point, labels: list[str], goal: Metric) -> tuple[str | None, str]:
    """The best of `labels`, and that in words."""
    among = _among(point, labels)
    verdict, second = among.verdict(goal), _second(point, goal)
    if not verdict.ranked:
        return None, f"none can be ranked on {goal.title} ({point.mean(labels[0], goal).why_missing})"
    if among.is_trivial(next(iter(verdict.ranked)), goal):
        return None, f"none, since {point.trivial_answer} does as well"
    tied = verdict.tied or tuple(verdict.ranked)[:1]
    ahead = _ahead(point, tied, second)
    least = _ahead(point, ahead, BYTES) if second is SECONDS else ahead
    best = next(label for label in tied if label in least)
    words = f"{best}, whose {goal.title} is {goal.write(verdict.ranked[best])}"
    if others := [f"{label} ({goal.write(verdict.ranked[label])})" for label in tied if label != best]:
        standing = "it is ahead" if len(ahead) == 1 else "none of them clearly beats it"
        words += f". That ties with {listed(others)}, and {standing} on {second.title}"
        return best, f"{words}; of the fastest, it sends the least" if len(least) < len(ahead) else words
    if verdict.standing in ("one seed", "unclear"):
        words += ", though the seeds do not establish its lead"
    return best, words


def _among(point: Point, labels: Sequence[str]) -> Point:
    return Point(point.varied, {label: point.runs[label] for label in labels})


def _ahead(point: Point, labels: Sequence[str], metric: Metric) -> Sequence[str]:
    return _among(point, labels).verdict(metric).tied or labels


def _price(point: Point, best: str, other: str, goal: Metric) -> str:
    """What `other` gives up beside `best`, beyond the noise."""
    losses = []
    for metric in _compared(point, goal):
        lead, noise = point.lead(best, other, metric)
        if lead.value is not None and lead.value > noise:
            write = (lambda x: f"{100 * x:.1f} points") if metric.unit == "fraction" else metric.write
            margin = f" (± {write(lead.margin)})" if lead.margin else ""
            losses.append(f"{write(lead.value)}{margin} of {metric.title}")
    return listed(losses) or "nothing beyond the noise"


def _front(point: Point, labels: list[str], goal: Metric) -> Iterator[str]:
    metrics, figures = _compared(point, goal), {}
    for label in labels:
        means = [(metric, point.mean(label, metric).value) for metric in metrics]
        known = [mean if metric.lower_is_better else -mean for metric, mean in means if mean is not None]
        if len(known) == len(metrics):
            figures[label] = known
    if len(figures) > 1:
        behind = dominated(figures)
        front = listed([label for label in figures if label not in behind], len(figures))
        yield f"On the Pareto front of {listed([metric.title for metric in metrics])}, by the means: {front}."
