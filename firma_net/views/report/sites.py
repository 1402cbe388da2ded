"""Fills the page's table of scores by named site."""

from typing import NamedTuple

from firma_net.results.metrics import SCORES
from firma_net.studies.intervals import mean_of
from firma_net.studies.verdict import Point
from firma_net.text import plain

MAX_SITES = 100


class SiteRow(NamedTuple):
    site: str  # only in its first row
    rows: str  # its training and test rows, likewise
    protocol: str
    cells: list[str]


class SiteTable(NamedTuple):
    headings: list[str]
    blocks: list[list[SiteRow]]


def site_table(point: Point) -> SiteTable | None:
    """A row for each site and protocol, with the ranked score first. Several seeds give their mean."""
    first, runs = point.first_run, point.all_runs
    names = {name for run in runs for client in run.clients for name in client.metrics}
    if not first.has_named_sites or not names or len(first.clients) > MAX_SITES:
        return None
    scores = sorted(
        (SCORES[name] for name in SCORES if name in names), key=lambda score: score is not point.score
    )
    blocks = []
    for place, site in enumerate(first.clients):
        block: list[SiteRow] = []
        for label, by_seed in point.runs.items():
            seeds = [run.clients[place].metrics for run in by_seed.values()]
            means = [mean_of(metrics.get(score.figure, "") for metrics in seeds).value for score in scores]
            cells = [
                "–" if mean is None else score.write(mean) for score, mean in zip(scores, means, strict=True)
            ]
            sizes = f"{site.train_samples:,} + {site.test_samples:,}{' central' * first.test_is_central}"
            block.append(
                SiteRow("" if block else plain(site.node), "" if block else sizes, plain(label), cells)
            )
        blocks.append(block)
    return SiteTable([score.heading for score in scores], blocks)
