"""Words the length of runs, which may be a number of rounds, a time budget or both."""

from collections.abc import Collection, Iterable

from firma_net.results.records import Run
from firma_net.studies.verdict import at_equal_time
from firma_net.text import counted
from firma_net.units import format_seconds

BY_CLOCK = "by clock"  # stands for the number of rounds of a protocol that has none


def planned_length(rounds: int | None, duration: float | None) -> str:
    """Returns `20 rounds`, `a duration of 3.00 s` or `up to 20 rounds in 3.00 s`."""
    if not duration:
        return counted(rounds or 0, "round")
    if not rounds:
        return f"a duration of {format_seconds(duration)}"
    return f"up to {counted(rounds, 'round')} in {format_seconds(duration)}"


def rounds_may_differ(runs: Iterable[Run]) -> bool:
    """Whether a whole run may have fewer rounds than were planned, so that a table must show them."""
    return any(run.duration or run.by_clock for run in runs)


def rounds_finished(seeds: Collection[Run]) -> str:
    """Returns the rounds that one protocol finished, as a range if its seeds differ."""
    if any(run.by_clock for run in seeds):
        return BY_CLOCK
    counts = [len(run.history) for run in seeds]
    return f"{min(counts):,}" if len(set(counts)) == 1 else f"{min(counts):,} to {max(counts):,}"


def stopping_place(run: Run) -> str:
    """Says how far a stopped run came, as in `after 2 of 9 rounds` or `at 1.20 s of 3.00 s`."""
    if run.planned_rounds and not run.by_clock:
        return f"after {len(run.history):,} of {counted(run.planned_rounds, 'round')}"
    return f"at {elapsed(run.simulated_seconds, run.duration)}"


def elapsed(seconds: float, duration: float | None) -> str:
    return f"{format_seconds(seconds)} of {format_seconds(duration)}" if duration else format_seconds(seconds)


def duration_note(runs: Collection[Run]) -> str:
    """Explains what a duration means for a sweep's figures, if any run used one up."""
    if at_equal_time(runs):
        return "The runs used up their duration, so the protocols at each point are ranked at equal time."
    if count := sum(run.used_duration for run in runs):
        return (
            f"{count:,} of {counted(len(runs), 'run')} ran out of time, and show the duration as their time."
        )
    return ""
