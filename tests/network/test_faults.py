from itertools import islice, pairwise
from math import inf
from statistics import mean

import pytest
from pydantic import ValidationError
from pytest import approx

from firma_net.errors import InputError
from firma_net.network.faults import Availability, Churn, Cut, Dropout, Faults

NAMES = ["0", "1", "2", "server"]
CHURN = Churn(online="10 min", offline="30 s")
TABLE = "node,online_from_s,online_until_s\n0,20,30\n0,0,10\n0,5,12\n1,3,50\n2,0,40\n"


def faults(dropouts=(), churn=None, cuts=(), availability=None, names=NAMES, seed=0):
    return Faults(dropouts, churn, cuts, availability, names, seed)


def first(schedule, node, count=4):
    return list(islice(schedule.outages(node), count))


@pytest.fixture
def available(tmp_path):
    def build(text=TABLE, names=NAMES, **settings):
        (tmp_path / "phones.csv").write_text(text)
        return faults(availability=Availability(file=tmp_path / "phones.csv", **settings), names=names)

    return build


def test_dropouts_are_ordered_and_joined():
    spells = [
        ("50 s", None),
        ("10 s", "5 s"),
        ("0 s", "2 s"),
        ("12 s", "1 s"),
        ("15 s", "5 s"),
        ("1 h", "1 s"),
    ]
    schedule = faults([Dropout(node="server", at=at, duration=duration) for at, duration in spells])
    assert first(schedule, 3) == [(0, 2), (10, 20), (50, inf)]
    assert first(schedule, 0) == []


def test_churn_has_its_mean_spells_and_spares_the_server():
    outages = first(faults(churn=CHURN), 1, 3000)
    assert mean(end - start for start, end in outages) == approx(30, rel=0.1)
    assert mean(later[0] - earlier[1] for earlier, later in pairwise(outages)) == approx(600, rel=0.1)
    assert first(faults(churn=CHURN, names=["0", "1", "server"]), 1) == outages[:4]
    assert first(faults(churn=CHURN, seed=1), 1) != outages[:4]
    assert first(faults(churn=CHURN), 3) == []


def test_a_dropout_for_good_ends_endless_churn():
    *_, (start, end) = faults([Dropout(node=0, at="1 d")], CHURN).outages(0)
    assert start <= 86400 and end == inf


def test_cuts_separate_only_their_sides():
    cuts = [Cut(at="9 s", groups=[[0, 1]]), Cut(at="1 s", duration="2 s", between=[0, "server"])]
    link, partition = faults(cuts=cuts).cuts
    pairs = [(a, b) for a in range(4) for b in range(a + 1, 4)]
    assert [pair for pair in pairs if link.separates(*pair)] == [(0, 3)]
    assert [pair for pair in pairs if partition.separates(*pair)] == [(0, 2), (0, 3), (1, 2), (1, 3)]
    assert (link.start, link.end, link.description) == (1, 3, "link 0 – server")
    assert (partition.end, partition.description) == (inf, "partition 0, 1 | 2, server")


@pytest.mark.parametrize(
    ("cut", "message"),
    [({}, "either"), ({"groups": [[0], []]}, "needs a node"), ({"groups": [[0, 1], [1]]}, "named twice")],
)
def test_a_bad_cut_is_refused(cut, message):
    with pytest.raises(ValidationError, match=message):
        Cut(at="1 s", **cut)


def test_a_node_is_offline_outside_its_intervals(available):
    schedule = available()
    assert [first(schedule, node) for node in (0, 1, 3)] == [[(12, 20), (30, inf)], [(0, 3), (50, inf)], []]
    assert [file.name for file in schedule.files()] == ["phones.csv"]


def test_availability_repeats(available):
    schedule = available(repeat="40 s")
    assert first(schedule, 0) == [(12, 20), (30, 40), (52, 60), (70, 80)]
    assert first(schedule, 1) == [(0, 3), (40, 43), (80, 83), (120, 123)]
    assert first(schedule, 2) == []


def test_devices_are_dealt_on_request(available):
    sites = ["north", "south", "east", "west", "server"]
    with pytest.raises(InputError, match="no intervals for client north"):
        available(names=sites)
    assert first(available(names=sites, deal=True), 3) == [(12, 20), (30, inf)]


def test_columns_are_found_by_their_heading(available):
    table = "Phones\nEnd (s);Device;Start (s)\n9;0;4\n"
    assert first(available(table, ["0", "server"]), 0) == [(0, 4), (9, inf)]


@pytest.mark.parametrize(
    ("heading", "unit"),
    [("id,start_hour,end_hour", None), ("id,start,end", "h"), ("id,from_h,until_time", "hours"), ("", "h")],
)
def test_the_unit_comes_from_the_heading_or_the_key(available, heading, unit):
    assert first(available(f"{heading}\n0,1,2\n", ["0", "server"], unit=unit), 0) == [(0, 3600), (7200, inf)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + "1,9,8\n", "line 7: the interval ends"),
        (TABLE + "1,9\n", "line 7: a cell is missing"),
        (TABLE + "1,9,soon\n", "line 7: expected a number"),
        (TABLE.replace("online", "offline"), "its heading is"),
        ("id,start,end\n0,1,2\n", "'start' states no known unit"),
        ("id,start_shift,end_shift\n0,1,2\n", "its heading is id, start_shift"),
    ],
)
def test_a_bad_table_is_named(available, text, message):
    with pytest.raises(InputError, match=message):
        available(text)


def test_the_real_phone_trace(shared):
    phones = Availability.model_validate(shared / "data" / "traces" / "phone-availability.csv")
    schedule = faults(availability=phones, names=[*map(str, range(100)), "server"])
    assert first(schedule, 0, 1) == [(1769.049, 1779.116)]
