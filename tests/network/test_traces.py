"""Bandwidth traces and latency matrices, from their files to transfer times."""

import pytest
from pytest import approx

from firma_net.errors import InputError
from firma_net.network.bandwidth import read_bandwidth
from firma_net.network.clock import Clock
from firma_net.network.model import Network, time_transfers
from firma_net.network.parameters import TraceFile
from firma_net.network.settings import NetworkSettings

SIZE = 1448 * 1000  # 12.112 Mbit with its headers
LOG = (
    "0 12.112\n1 0\n3 24.224\n4 24.224\n"  # SIZE in the first second, none in two, then twice as fast for two
)
MATRIX = "from,a,b\na,2,100\nb,60,4\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def traced(path, flows):
    return time_transfers({"latency": 0, "uplink": {"trace": path}}, flows)


def placed(path, flows=((0, 1, 1, 0), (1, 0, 1, 0), (0, 2, 1, 0)), times="round-trip", **more):
    return time_transfers({"latency_matrix": {"file": path, "times": times}, **more}, flows)


@pytest.mark.parametrize(
    ("sizes", "start", "seconds"),
    [(1, 0, 1), (2, 0, 3.5), (1, 2, 1.5), (6, 0, 6), (1, 5000, 1), (500, 0, 500)],
)
def test_a_log_loops_and_its_zeros_stall(saved, sizes, start, seconds):
    assert traced(saved(LOG), [(0, 1, sizes * SIZE, start)]) == approx([seconds])


def test_a_traced_link_is_shared(saved):
    assert traced(saved(LOG), [(0, 1, SIZE, 0), (0, 2, SIZE, 0)]) == approx([3.5, 3.5])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LOG.replace("\n", "\r\n"),
        "Bus ride\n\nseconds;Mbit/s\n" + LOG.replace(" ", ";") + ";\n",
        "# logged on a bus\ntime,rate_mbps\n" + LOG.replace(" ", ", "),
        "# a bus\n" + LOG,
        "time (ms) throughput [kbit/s]\n0 12112\n1000 0\n3000 24224\n4000 24224",
        "# seconds bits_per_second\n0 12112e3\n1 0\n3 24224e3\n4 24224e3",
        '"time_s","MB/s"\n0,1.514\n1,0\n3,3.028\n4,3.028',
        "100\t12.112\n101\t0\n103\t5\n103\t24.224\n104\t24.224",
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(saved, text):
    assert traced(saved(text), [(0, 1, 6 * SIZE, 0)]) == approx([6])


def test_a_log_takes_its_units_from_keys_that_its_heading_does_not_contradict(saved):
    def seconds(text, **units):
        return time_transfers(
            {"latency": 0, "uplink": {"trace": saved(text), **units}}, [(0, 1, 2 * SIZE, 0)]
        )

    rows = "0 12112\n1000 0\n3000 24224\n"
    for heading in ("", "when speed\n", "time kbps\n"):
        assert seconds(heading + rows, unit="kbit/s", time_unit="ms") == approx([3.5])
    with pytest.raises(InputError, match="'kbps' contradicts `unit: Mbit/s`"):
        seconds("time kbps\n" + rows, unit="Mbit/s")
    with pytest.raises(InputError, match="leave out its units"):
        seconds("1\n2\n", unit="Mbit/s")


@pytest.mark.parametrize("latency", ["0 ms", "20 ms"])
def test_a_transfer_cannot_use_one_link_now_and_the_other_later(saved, latency):
    dead_at_first = {"trace": saved("0 0\n30 100\n1000 100\n")}
    seconds = time_transfers({"latency": latency, "downlink": dead_at_first}, [(0, 1, 70 * 10**6, 0)])
    assert seconds == approx([59.3], abs=0.3)
    in_turns = {
        "uplink": {"trace": saved("0 20\n5 2", "up")},
        "downlink": {"trace": saved("0 2\n5 20", "down")},
    }
    for sizes in (50, 20_000):
        seconds = time_transfers({"latency": latency, **in_turns}, [(0, 1, sizes * SIZE, 0)])
        assert seconds == approx([sizes * 12.112 / 2], rel=0.03)


def test_a_mahimahi_line_is_one_packet(saved):
    assert traced(saved("5\n5\n10\n"), [(0, 1, 3 * (1500 - 66), 0), (1, 0, 1434, 0.0055)]) == approx(
        [0.01, 0.0045]
    )


def test_a_folder_is_dealt_to_the_clients(saved, tmp_path):
    files = [saved("0 1", "a.up"), saved("0 2", "b.up"), saved("0 7", "a.down"), saved("Free", "LICENSE")]
    settings = NetworkSettings(uplink={"trace": tmp_path}, downlink={"trace": tmp_path})
    network = Network(Clock(), settings, ["0", "1", "2", "server"], 0)
    assert [network.describe(node) for node in range(4)] == [(1e6, 7e6), (2e6, 7e6), (1e6, 7e6), (1e8, 1e8)]
    assert settings.files() == files[:3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("0 0\n1 0\n", "never offers"),
        ("0 1\n2 1\n1 1\n", "line 3: time goes back"),
        ("0 1\n1 -4\n", "line 2: expected a number"),
        ("0 1,5\n1 2,5\n", "decimals with a point"),
        ("0 1\n1\n2 1\n", "line 2: has 1 column"),
        ("0.5\n1.5\n", "whole milliseconds"),
        ("time,rate\n0,900\n1,800\n", "'rate' states no known unit.*`unit: "),
        ("time,bytes\n0,900\n1,800\n", "'bytes' states no known unit"),
        ("time,mb/s\n0,900\n1,800\n", "'mb/s' states no known unit"),
        ("timestamp,kbps\n0,900\n1,800\n", "'timestamp' states no known unit.*`time_unit: "),
        ("kbps,time\n900,0\n900,1\n", "expected the time first"),
        ("kbps\n900\n900\n", "Mahimahi's milliseconds, but its heading is 'kbps'"),
    ],
)
def test_a_bad_trace_is_named(saved, text, message):
    with pytest.raises(InputError, match=message):
        traced(saved(text), [(0, 1, 1, 0)])


@pytest.mark.parametrize(
    "text",
    [
        MATRIX,
        "Delays\n;B;A;\nA;100;2;\nB;4;60;\n",
        "a b\na 2 100\nb 60 4\n",
        '{"data": {"a": {"a": 2, "b": 100}, "b": {"a": 60, "b": 4}}}',
    ],
)
def test_a_matrix_gives_each_direction_its_latency(saved, text):
    assert placed(saved(text)) == approx([0.05, 0.03, 0.001], abs=1e-4)
    assert placed(saved(text), times="one-way") == approx([0.1, 0.06, 0.002], abs=1e-4)


def test_half_a_matrix_stands_for_both_directions(saved):
    assert placed(saved("from,a,b\na,2,100\nb,,4\n")) == approx([0.05, 0.05, 0.001], abs=1e-4)


def test_nodes_may_choose_their_region(saved):
    flows = [(0, "server", 1, 0), (1, "server", 1, 0)]
    times = placed(
        saved(MATRIX), flows, nodes={1: {"region": "A", "latency": "70 ms"}}, server={"region": "b"}
    )
    assert times == approx([0.05, 0.12], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("from,a,b,c\na,1,2,3\nb,2,1,\nc,3,4,1\n", {}, "lacks the delay from b to c"),
        ("from,a,b\na,,2\nb,2,1\n", {}, "lacks the delay from a to a"),
        ("from,a,b\na,1,fast\nb,2,1\n", {}, "from a to b: expected a number"),
        ("from,a,a\na,1,2\n", {}, "names 'a' twice"),
        ('{"a": [1, 2]}', {}, "expected"),
        ('{"a": ', {}, "not valid JSON"),
        (MATRIX, {"server": {"region": "c"}}, "no region 'c'"),
    ],
)
def test_a_bad_matrix_is_named(saved, text, more, message):
    with pytest.raises(InputError, match=message):
        placed(saved(text), **more)


def test_real_traces(shared):
    folder = shared / "data" / "traces"
    for kind in ("mahimahi", "throughput-logs"):
        settings = NetworkSettings(uplink={"trace": folder / kind})
        clients = range(len(settings.files()))
        network = Network(Clock(), settings, [*map(str, clients), "server"], 0)
        times = traced(folder / kind, [(node, 100 + node, 5000 * SIZE, 0) for node in clients])
        assert times == approx([5000 * 12.112e6 / network.describe(node)[0] for node in clients], rel=0.05)
    nodes = {0: {"region": "ca-central-1"}, 1: {"region": "eu-west-2"}}
    assert placed(folder / "aws-rtt" / "p50.json", [(0, 1, 1, 0)], nodes=nodes) == approx([0.0398], abs=1e-4)


def test_a_trace_is_read_again_only_once_it_has_changed(tmp_path):
    (path := tmp_path / "link.up").write_text("1\n1\n4\n")
    first = read_bandwidth(TraceFile(path))
    assert read_bandwidth(TraceFile(path)) is first and first.mean_rate == 3 * 1500 / 0.004
    path.write_text("# the same, as typed\n1\n 1\n4\n8\n")
    assert read_bandwidth(TraceFile(path)).mean_rate == 4 * 1500 / 0.008


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?"])
def test_a_spreadsheets_error_is_not_taken_for_a_comment(tmp_path, error):
    (tmp_path / "log.csv").write_text(f"# NOTE: a comment!\n0,2\n{error},5\n2,3\n")
    with pytest.raises(InputError, match="line 3: expected a number"):
        read_bandwidth(TraceFile(tmp_path / "log.csv", None, None))


@pytest.mark.parametrize("text", ["time_ms;kbps\n0;2.5\n10;0\n10;7\n25;1\n", "0 2\n1.5  3\n", "3\n3\n\n8\n"])
def test_a_plain_file_reads_as_it_does_row_by_row(tmp_path, text):
    (tmp_path / "plain").write_text(text)
    (tmp_path / "commented").write_text(text + "# the end\n")
    plain, commented = (
        read_bandwidth(TraceFile(tmp_path / name, None, None)) for name in ("plain", "commented")
    )
    assert vars(plain) == vars(commented)
