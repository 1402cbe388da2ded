"""What `tune` found: each protocol's settings, the Pareto front, and what to deploy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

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
from firma_net.text import listed, plain

_CONSTRAINTS: dict[str, Callable[[Run], bool]] = {
    "With no server": lambda run: not run.has_server,
    "With no server, and with private heads": lambda run: (
        not run.has_server and bool(run.tuning and run.tuning.keeps_head_private)
    ),
}


@dataclass(frozen=True)
class Recommendation:
    """The labels of the protocols to deploy, or None where none fits, and the reasons in words."""

    overall: str | None
    no_server: str | None
    no_server_private_heads: str | None
    sentences: list[str]


def chosen_settings(point: Point) -> list[str]:
    lines = []
    for label, run in _first_runs(point).items():
        if run.tuning and run.tuning.settings:
            line = f"For {label}, the validation rows chose {describe(run.tuning.settings)}."
            if edges := listed(run.tuning.at_edge):
                line += f" That is at the edge of what was tried for {edges}, so a wider range may do better."
            if run.tuning.missed_target:
                line += " No finalist met the target at its end, so the best score decided."
            lines.append(plain(line))
    return lines


def recommend(point: Point) -> Recommendation | None:
    """None unless the runs were tuned."""
    if not (tuning := point.first_run.tuning):
        return None
    goal = (SCORES | {cost.name: cost for cost in COSTS})[tuning.goal]
    runs = _first_runs(point)
    senders = [label for label in runs if runs[label].communicates]
    overall, words = _pick(point, senders or list(runs), goal)
    sentences = [f"Overall: {words}."]
    if goal.is_cost and not point.verdict(goal).ranked and (scores := point.verdict(point.score).ranked):
        best_score = point.score.write(next(iter(scores.values())))
        sentences.append(
            f"The best {point.score.title} was {best_score}. Try an easier target, or a longer run."
        )
    if not overall:
        return Recommendation(None, None, None, list(map(plain, sentences)))
    picks: list[str | None] = [overall]
    for constraint, allows in _CONSTRAINTS.items():
        if not (allowed := [label for label in senders if allows(runs[label])]):
            best, words = None, "the scenario lists no such protocol"
        elif (best := picks[-1]) in allowed:
            words = f"still {best}"
        else:
            best, words = _pick(point, allowed, goal)
            if best:
                words += f". Beside {overall}, that costs {_price(point, overall, best, goal)}"
        picks.append(best)
        sentences.append(f"{constraint}: {words}.")
    for label in runs if senders else ():
        if label not in senders:
            sentences += _against_training_alone(point, overall, label)
    sentences += _front(point, senders, goal)
    return Recommendation(overall, picks[1], picks[2], list(map(plain, sentences)))


def _against_training_alone(point: Point, best: str, alone: str) -> Iterator[str]:
    lead, noise = point.lead(best, alone, point.score)
    if lead.value is None or lead.value > noise:
        return
    lead, noise = point.lead(best, alone, point.pooled_score)
    if (lead.value or 0) > noise:
        yield f"{best} clearly beats {alone}, which exchanges nothing, only on the pooled test set."
    else:
        yield f"{best} does not clearly beat {alone}, which exchanges nothing, on either test set."


def _first_runs(point: Point) -> dict[str, Run]:
    return {label: next(iter(runs.values())) for label, runs in point.runs.items()}


def _second(point: Point, goal: Metric) -> Metric:
    """What decides between those that tie."""
    return point.score if goal.is_cost else BYTES if at_equal_time(point.all_runs) else SECONDS


def _compared(point: Point, goal: Metric) -> list[Metric]:
    costs = (SECONDS_TO_TARGET, BYTES_TO_TARGET) if goal.is_cost else (_second(point, goal), BYTES)
    return list(dict.fromkeys((goal, point.score, *costs)))


def _pick(point: Point, labels: list[str], goal: Metric) -> tuple[str | None, str]:
    """The best of `labels`, and that in words."""
    among = _among(point, labels)
    verdict = among.verdict(goal)
    if not verdict.ranked:
        return None, f"none can be ranked on {goal.title} ({point.mean(labels[0], goal).why_missing})"
    if among.is_trivial(next(iter(verdict.ranked)), goal):
        return None, f"none, since {point.trivial_answer} does as well"
    tied = verdict.tied or tuple(verdict.ranked)[:1]
    best, reason = _break_tie(among, tied, goal)
    words = f"{best} ({goal.title}: {goal.write(verdict.ranked[best])})"
    if others := [f"{label} ({goal.write(verdict.ranked[label])})" for label in tied if label != best]:
        return best, f"{words}. That ties with {listed(others)}{reason}"
    if verdict.standing in ("one seed", "unclear"):
        words += ", though the seeds do not establish its lead"
    return best, words


def _break_tie(point: Point, tied: Sequence[str], goal: Metric) -> tuple[str, str]:
    """One of `tied`, which has the best mean first, and the end of a sentence that says why."""
    near, second = tied if goal.is_cost else _near_the_best(point, tied, goal), _second(point, goal)
    if len(near) == 1:
        return near[0], ", and it has the best mean"
    ahead = _ahead(point, near, second)
    least = _ahead(point, ahead, BYTES) if second is SECONDS else ahead
    best = next(label for label in near if label in least)
    opening = ". Of those near the best mean, " if len(near) < len(tied) else ""
    if len(least) < len(ahead):
        fastest = "They tie on time too" if len(ahead) == len(tied) else f"{listed(ahead)} are the fastest"
        return best, f"{opening or '. '}{fastest}, and of those it sends the least"
    standing = "it is ahead" if len(ahead) == 1 else "none of them clearly beats it"
    return best, f"{opening or ', and '}{standing} on {second.title}"


def _near_the_best(point: Point, tied: Sequence[str], score: Metric) -> list[str]:
    """The one-standard-error rule. On a small test set, a tie can span more points than speed is worth."""
    means, best = point.verdict(score).ranked, tied[0]
    error = fmean(score.standard_error(run) for run in point.runs[best].values())
    near = (label for label in tied if abs(means[label] - means[best]) <= error)
    return [label for label in near if not point.is_trivial(label, score)]


def _among(point: Point, labels: Sequence[str]) -> Point:
    return Point(point.varied, {label: point.runs[label] for label in labels})


def _ahead(point: Point, labels: Sequence[str], metric: Metric) -> Sequence[str]:
    return _among(point, labels).verdict(metric).tied or labels


def _price(point: Point, best: str, other: str, goal: Metric) -> str:
    """What `other` gives up beside `best`, beyond the noise."""
    certain: list[str] = []
    possible: list[str] = []  # their interval over the seeds includes zero
    for metric in _compared(point, goal):
        lead, noise = point.lead(best, other, metric)
        if lead.value is not None and lead.value > noise:
            write = (lambda x: f"{100 * x:.1f} points") if metric.unit == "fraction" else metric.write
            margin = f" (± {write(lead.margin)})" if lead.margin else ""
            losses = possible if (lead.margin or 0) >= lead.value else certain
            losses.append(f"{write(lead.value)}{margin} in {metric.title}")
    words = listed(certain) or "nothing beyond the noise"
    return f"{words}. More seeds would show whether it costs {listed(possible)}" if possible else words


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
