"""Puts verdicts, cautions and what happened in the runs into sentences. Nothing is decided here."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from firma_net.results.metrics import (
    ACCURACY,
    BYTES,
    BYTES_TO_TARGET,
    COST,
    COST_TO_TARGET,
    CROSS_REGION_BYTES,
    CROSS_REGION_BYTES_TO_TARGET,
    SECONDS,
    SECONDS_TO_TARGET,
    Metric,
    write_target,
)
from firma_net.results.records import WARM_UP, Divergence, Run
from firma_net.studies.cautions import cautions_at, pooled_rival, rates_are_in_doubt
from firma_net.studies.verdict import Point, group
from firma_net.text import counted, listed, node_name, plain
from firma_net.units import format_seconds
from firma_net.views.budgets import stopping_place

MAX_RECORDED = 6  # names for each protocol
_COST_VERBS = {  # by a metric's figure: for a leader, and for a tie
    "simulated_seconds": ("is the fastest", "tie on time"),
    "message_bytes": ("sends the least", "tie on bytes"),
    "cross_region_bytes": ("sends the least between regions", "tie on bytes between regions"),
    "cost": ("is the cheapest", "tie on cost"),
}


def verdict_sentences(runs: Sequence[Run]) -> list[str]:
    """Returns the verdicts of one comparison: on accuracy, on time and bytes, and on reaching the target."""
    if len(runs) < 2:
        return []
    (point,) = group(runs)
    sentences = [_on_costs(point), _on_bill(point, CROSS_REGION_BYTES, COST)]
    if any(run.trained for run in runs):
        sentences = [_on_score(point), *sentences, _on_target(point)]
        if bill := _on_bill(point, CROSS_REGION_BYTES_TO_TARGET, COST_TO_TARGET):
            sentences.append(f"Up to there, {bill}")
    sentences = [sentence for sentence in sentences if sentence] or ["There is no winner to name."]
    if any(run.used_duration for run in runs):
        sentences.insert(0, _on_duration(runs))
    return [plain(sentence) for sentence in sentences]


def _on_duration(runs: Sequence[Run]) -> str:
    full = [run for run in runs if run.used_duration]
    subject = "All" if len(full) == len(runs) > 2 else listed([run.label for run in full])
    sentence = f"{subject} ran for {format_seconds(full[0].duration or 0)}"
    if len(full) > 1:
        sentence += ", and are ranked at equal time"
    sooner = [run for run in runs if not run.stopped and not run.used_duration]
    if sooner:
        ends = [f"{run.label} ({format_seconds(run.simulated_seconds)})" for run in sooner]
        sentence += f"; {listed(ends)} ended sooner"
    return f"{sentence}."


def _figures(point: Point, metric: Metric) -> str:
    """Returns the leader's figure beside the runner-up's, or the range of the figures that tie."""
    verdict = point.verdict(metric)
    figures = [metric.write(verdict.ranked[label]) for label in verdict.tied]
    if verdict.leader and verdict.runner_up:
        return f"{figures[0]}; {verdict.runner_up} {metric.write(verdict.ranked[verdict.runner_up])}"
    return " to ".join(dict.fromkeys([figures[0], figures[-1]]))


def _on_score(point: Point) -> str:
    score, verdict = point.score, point.verdict(point.score)
    if verdict.standing == "none":
        return ""
    best, value = next(iter(verdict.ranked.items()))
    if verdict.standing == "trivial":
        baseline = score.write(point.baseline(best, score) or 0)
        return f"{point.trivial_answer.capitalize()} scores {baseline}, and no protocol is clearly better."
    if verdict.standing == "unopposed":
        return f"Only {best} has a final {score.title} ({score.write(value)})."
    leads = "is the most accurate" if score is ACCURACY else f"has the best {score.title}"
    what = leads if verdict.leader else f"tie on {score.title}, within the test set's noise"
    sentence = f"{listed(verdict.tied)} {what} ({_figures(point, score)})"
    if point.scored_sets_differ():
        common = point.common_clients(point.all_runs[0].seed)
        sentence = f"On the {counted(len(common), 'client')} in common, {sentence}"
    if set(verdict.tied) - set(senders := point.contenders(SECONDS)) and senders:
        pooled_best = point.verdict(point.pooled_score).tied
        only_here = pooled_best and set(pooled_best) <= set(senders)
        if only_here:
            sentence += ", so federating clearly helps only on the pooled test set"
        else:
            sentence += ", so none clearly beats training alone"
    pooled = point.verdict(point.pooled_score).ranked
    if rivals := pooled_rival(point):
        own, other = (f"{label} {score.write(pooled[label])}" for label in rivals)
        return f"{sentence}. The pooled test set disagrees on the order: {other}, {own}."
    if best in pooled and not point.first_run.test_is_central:
        rank = "is first too" if verdict.leader else "has the top score"
        return f"{sentence}. Pooled, {best} {rank} ({score.write(pooled[best])})."
    return f"{sentence}."


def _cost_phrase(point: Point, metric: Metric) -> str:
    leads, tie = _COST_VERBS[metric.figure]
    return f"{leads if point.verdict(metric).leader else tie} ({_figures(point, metric)})"


def _on_bill(point: Point, *metrics: Metric) -> str:
    """Empty unless the scenario has regions or prices."""
    verdicts = {metric: point.verdict(metric) for metric in metrics}
    phrases = [
        f"{listed(verdict.tied)} {_cost_phrase(point, metric)}"
        for metric, verdict in verdicts.items()
        if verdict.tied and len(verdict.ranked) > 1
    ]
    return f"{'; '.join(phrases)}." if phrases else ""


def _time_and_bytes(point: Point, time: Metric, size: Metric) -> str:
    fastest, smallest = point.verdict(time).tied, point.verdict(size).tied
    on_time = f"{listed(fastest)} {_cost_phrase(point, time)}"
    if set(fastest) == set(smallest):
        return f"{on_time} and {_cost_phrase(point, size)}"
    return f"{on_time}; {listed(smallest)} {_cost_phrase(point, size)}"


def _on_costs(point: Point) -> str:
    verdict = point.verdict(SECONDS)
    if len(verdict.ranked) > 1:
        if verdict.standing == "out of time":
            return f"{listed(point.verdict(BYTES).tied)} {_cost_phrase(point, BYTES)}."
        return f"{_time_and_bytes(point, SECONDS, BYTES)}."
    for label, seconds in verdict.ranked.items():
        costs = f"{SECONDS.write(seconds)} and {BYTES.write(point.verdict(BYTES).ranked[label])}"
        return f"{label} takes {costs}, and has no rival that sent anything and ran in full."
    return ""


def _on_target(point: Point) -> str:
    if point.first_run.target is None:
        return ""
    verdict, goal = point.verdict(SECONDS_TO_TARGET), write_target(point.first_run)
    senders = point.contenders(SECONDS)
    reached = [label for label in point.runs if point.mean(label, SECONDS_TO_TARGET).value is not None]
    ranked = "ranked " if point.with_few_clients(SECONDS_TO_TARGET) else ""
    if not senders or not reached:
        return f"No {ranked}protocol reaches {goal}." if senders else ""
    if point.is_trivial(reached[0], SECONDS_TO_TARGET):
        key = f"target_{point.first_run.target_metric}"
        return f"{point.trivial_answer.capitalize()} reaches {goal}, so set a harder {key}."
    if len(verdict.ranked) < 2 or not verdict.tied:
        among = ", among those ranked" if ranked else ""
        return f"{goal} is reached only by {listed(reached)}{among}."
    alone = [label for label in reached if label not in senders]
    aside = f"; {listed(alone)} gets there alone" if alone else ""
    return f"To reach {goal}, {_time_and_bytes(point, SECONDS_TO_TARGET, BYTES_TO_TARGET)}{aside}."


def cautions(points: Sequence[Point]) -> list[str]:
    """Returns the caveats on the verdicts. One that holds at several points is given once."""
    counts = Counter(caution for point in points for caution in cautions_at(point))
    one_seed = all(len(runs) == 1 for point in points for runs in point.runs.values())
    if len(points) > 1 or not one_seed:  # otherwise the verdict's sentences say it, with the figures
        counts.update(
            f"{rivals[0]} scores best on the clients' own test samples, but {rivals[1]} on the pooled ones."
            for point in points
            if (rivals := pooled_rival(point))
        )
    found = [
        plain(text if count == len(points) else f"At {count:,} of {len(points):,} points: {text}")
        for text, count in counts.most_common()
    ]
    untuned = any(rates_are_in_doubt(point) for point in points)
    if untuned and points[0].first_run.tuning:
        found.append("A lead may be an untuned rate's; add `--vary learning_rate=…` to test that.")
    elif one_seed and untuned:
        found.append("A lead may be one seed's or an untuned rate's; `firma-net tune` tests both.")
    elif untuned:
        found.append("A lead may be an untuned rate's; `firma-net tune` tests that.")
    elif one_seed and any(len(point.runs) > 1 for point in points):
        command = "tune" if points[0].first_run.tuning else "sweep"
        found.append(f"One seed establishes no winner; `firma-net {command} --seeds 5` can.")
    return found


def incidents(runs: Sequence[Run]) -> list[str]:
    """Says what happened in the runs of one comparison. Runs with the same incident share a sentence."""
    affected = defaultdict(list)
    for run in runs:
        for incident in _incidents_of(run):
            affected[incident].append(plain(run.label))

    def subject(labels: list[str]) -> str:
        others = [plain(run.label) for run in runs if plain(run.label) not in labels]
        if len(labels) < 3 or len(others) > 1:
            return listed(labels, 9)
        return f"All but {others[0]}" if others else "All"

    return [f"{subject(labels)}: {incident}." for incident, labels in affected.items()]


def _incidents_of(run: Run) -> Iterator[str]:
    yield from map(plain, run.notes)
    if run.private_head:
        layers = [plain(f"'{name}'") if name else "the whole model" for name in run.private_head]
        yield f"the private head is {listed(layers, 9)}"
    if run.stopped:
        yield f"stopped {stopping_place(run)} ({plain(run.stopped)}), so its totals are not ranked"
    if run.finished_no_round:
        yield f"finished no round in {format_seconds(run.simulated_seconds)}"
    if run.empty_rounds:
        empty = f"{run.empty_rounds:,} of {counted(len(run.history), 'round')}"
        incident = "no client took part" if run.by_clock else f"no client took part in {empty}"
        unranked = run.too_many_empty_rounds and not run.stopped
        yield f"{incident}, so not ranked on cost" if unranked else incident
    if run.communicates and not run.messages and not run.stopped:
        yield "sent no message"
    if run.too_many_to_log:
        yield "too many messages for messages.csv; `--set max_logged_messages=unlimited` logs them"
    if dropped := _dropped_messages(run):
        yield f"full mailboxes dropped {counted(dropped, 'message')}"
    if (target := run.target_round) and target.phase == WARM_UP:
        yield f"reached {write_target(run)} in warm-up, before any gossip"
    for kind, what in (
        ("training", "training diverged, and was undone,"),
        ("outputs", "the model diverged, with outputs that are not finite,"),
    ):
        if cases := dict.fromkeys(_divergence(run, d) for d in run.divergences if d.kind == kind):
            yield f"{what} for {listed(list(cases))}"
    if run.history and (idle := [node_name(c.node) for c in run.clients if not c.rounds_trained]):
        yield f"{listed(idle)} never trained" if run.by_clock else f"{listed(idle)} never trained a round"
    if len(away := [node for node in run.nodes if node.offline_seconds]) > 2:
        yield f"{listed([node_name(node.node) for node in away])} were offline at times"
    elif away:
        yield listed(
            [f"{node_name(n.node)} was offline for {format_seconds(n.offline_seconds)}" for n in away]
        )
    if cuts := dict.fromkeys(plain(outage.what) for outage in run.outages if outage.kind == "cut"):
        yield f"the network was cut ({listed(list(cuts))})"


def _divergence(run: Run, divergence: Divergence) -> str:
    client = node_name(divergence.client)
    if not run.by_clock:
        return f"{client} in round {divergence.round}"
    if divergence.kind == "outputs":  # its `round` is the number of an evaluation
        return f"{client} at {format_seconds(run.history[divergence.round - 1].simulated_seconds)}"
    return client


def _dropped_messages(run: Run) -> int:
    return sum(node.dropped_messages for node in run.nodes)


def sweep_incidents(runs: Sequence[Run]) -> list[str]:
    """Says which protocols of a sweep finished no round or dropped messages, and in how many runs."""
    sentences = []
    for label, total in Counter(run.label for run in runs).items():
        own, of_all = [run for run in runs if run.label == label], f"of {counted(total, 'run')}"
        if count := sum(run.finished_no_round for run in own):
            sentences.append(f"{label}: finished no round within the duration in {count:,} {of_all}.")
        if dropped := [count for count in map(_dropped_messages, own) if count]:
            messages = counted(sum(dropped), "message")
            sentences.append(f"{label}: full mailboxes dropped {messages}, in {len(dropped):,} {of_all}.")
    return [plain(sentence) for sentence in sentences]


def recorded_sentences(point: Point) -> list[str]:
    """Sums up what each protocol gave to `node.record`, with a sentence for each name."""
    sentences = []
    for label, runs in point.runs.items():
        by_name = defaultdict(list)
        for run in runs.values():
            for name, summary in run.recorded_summary().items():
                by_name[name].append(summary)
        for name, seeds in list(by_name.items())[:MAX_RECORDED]:
            count, mean, last = (_average([seed[key] for seed in seeds]) for key in ("count", "mean", "last"))
            averaged = f" (means of {len(seeds)} seeds)" if len(seeds) > 1 else ""
            sentences.append(f"{label} recorded {name}: mean {mean}, last {last}, count {count}{averaged}.")
        if len(by_name) > MAX_RECORDED:
            more = counted(len(by_name) - MAX_RECORDED, "more name")
            sentences.append(f"{label} recorded {more}; see summary.json.")
    return [plain(sentence) for sentence in sentences]


def _average(values: Sequence[float | None]) -> str:
    finite = [value for value in values if value is not None]
    if len(finite) < len(values):
        return "not finite"
    mean = fmean(finite)
    return f"{mean:,.0f}" if 1000 <= abs(mean) < 1e12 else f"{mean:.4g}"
