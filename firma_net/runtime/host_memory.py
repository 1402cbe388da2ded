"""The memory that a simulation needs, and the memory that this process may use."""

import contextlib
import os
from pathlib import Path

from firma_net.errors import InputError
from firma_net.learning.trainer import ModelProfile
from firma_net.protocols.options import Options
from firma_net.scenario.model import DEFAULT_ROUNDS, Scenario
from firma_net.units import format_bytes

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """The machine's, or the least limit of the control groups that a container or a batch job puts it in."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # version 2, or version 1
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for each in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                    limits.append(int((CGROUP_ROOT / controllers / each.relative_to("/") / name).read_text()))
    return min(limits)


def clients_bytes(scenario: Scenario, options: Options, profile: ModelProfile) -> int:
    """What the clients of one run hold. benchmarks/model_copies.py sets it beside what they really take."""
    active = options.active_share(scenario.clients)
    ever_active = min(active * (scenario.rounds or DEFAULT_ROUNDS), 1)
    whole = profile.extractor_size + profile.head_size
    in_training = 1.5 * whole  # its weights, and for a part of each round those from before
    kept = options.optimizer_copies * whole + options.wire_copies * options.shared_size(profile)
    return round(4 * scenario.clients * (active * in_training + ever_active * kept))


def check_memory(scenario: Scenario, profile: ModelProfile) -> None:
    limit = memory_limit()
    for options in scenario.protocols:
        if (need := clients_bytes(scenario, options, profile)) > limit:
            raise InputError(
                f"{options.label} with {scenario.clients:,} clients of "
                f"{profile.extractor_size + profile.head_size:,} parameters each needs about "
                f"{format_bytes(need)} of memory, and this process may use {format_bytes(limit)}; "
                "estimate gives its time and bytes"
            )


def has_room_for_two(scenario: Scenario, profile: ModelProfile, workers: int) -> bool:
    """Whether any two of its runs fit side by side, with half of the memory left for all else."""
    clients = max(clients_bytes(scenario, options, profile) for options in scenario.protocols)
    return 2 * (clients + 4 * workers * profile.frozen_size) <= memory_limit() / 2
