"""What qualifies a verdict: few clients, a trivial score, unequal codecs, untuned rates, the pooled order."""

from collections.abc import Iterator

from firma_net.results.metrics import SECONDS_TO_TARGET, Metric, metrics_of
from firma_net.studies.verdict import Point


def cautions_at(point: Point) -> list[str]:
    """What a reader must know before believing this point's verdicts."""
    metrics = metrics_of(point.all_runs)
    found = [*_on_scores(point)] if point.score in metrics else []
    found += filter(None, (_on_codecs(point, metric) for metric in metrics))
    return list(dict.fromkeys(found))


def pooled_rival(point: Point) -> tuple[str, str] | None:
    """The best on the clients' own test samples and the best on the pooled ones, if they differ."""
    own, pooled = (point.verdict(metric) for metric in (point.score, point.pooled_score))
    if not (own.tied and pooled.tied) or (first := own.tied[0]) not in pooled.ranked:
        return None
    second = pooled.tied[0]
    differs = point.pooled_score.write(pooled.ranked[first]) != point.pooled_score.write(
        pooled.ranked[second]
    )
    return (first, second) if differs else None


def _on_scores(point: Point) -> Iterator[str]:
    if point.scored_sets_differ():
        yield "Final scores are compared on the clients that every ranked protocol scored."
    for metric, what in ((point.score, point.score.title), (SECONDS_TO_TARGET, "reaching the target")):
        if labels := point.with_few_clients(metric):
            yield f"Not ranked on {what}, having scored too few clients: {', '.join(labels)}."
    if labels := [label for label in point.runs if point.is_trivial(label, point.score)]:
        yield f"No better than {point.trivial_answer}: {', '.join(labels)}."


def _on_codecs(point: Point, metric: Metric) -> str | None:
    """The best is set against the best of another topology, since that is what a reader will conclude."""
    verdict = point.verdict(metric)
    runs = [next(iter(point.runs[label].values())) for label in verdict.ranked]
    if not verdict.tied or not (rivals := [run for run in runs[1:] if run.codec]):
        return None
    best = runs[0]
    rival = next((run for run in rivals if run.topology != best.topology), rivals[0])
    lossy = best if metric.is_cost else rival
    if best.tuning and "codec" in best.tuning.settings:
        return None
    if rival.label in verdict.tied or best.codec in (None, rival.codec) or lossy.codec == "float32":
        return None
    one, other = sorted((best, rival), key=lambda run: (run.codec == "float32", run.label))
    return (
        f"{one.label} sends {one.codec} and {other.label} {other.codec}, so the lead may be the "
        "codec's; give both the same one."
    )


def rates_are_in_doubt(point: Point) -> bool:
    """Whether some lead rests on what was learnt, at learning rates that were not varied."""
    runs = point.all_runs
    learnt = [metric for metric in metrics_of(runs) if metric.to_target or not metric.is_cost]
    keys = [*point.varied, *(key for run in runs if run.tuning for key in run.tuning.settings)]
    varied = any(key.endswith("learning_rate") for key in keys)
    return not varied and any(
        point.verdict(metric).runner_up or point.verdict(metric).leader for metric in learnt
    )
