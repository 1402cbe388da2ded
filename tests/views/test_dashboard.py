import io
import itertools
import re
import threading

import pytest
from rich.cells import cell_len
from rich.console import Console

from firma_net.protocols.catalogue import BUILT_IN
from firma_net.results.events import TrainingEnded
from firma_net.results.records import Round
from firma_net.scenario.draft import load_scenario
from firma_net.studies.comparison import compare
from firma_net.studies.progress import ComparisonProgress
from firma_net.text import listed, plain
from firma_net.views.palette import SPARE, colours
from firma_net.views.terminal.canvas import Canvas
from firma_net.views.terminal.charts import BYTES, SECONDS, ChartAxis, Curve, draw_chart
from firma_net.views.terminal.dashboard import Dashboard, thinned
from firma_net.views.terminal.live import watch

SKEWED = {"partition": "label-skew"}
STAND_IN = {"samples_per_client": 100}


def frame(dashboard, width, height, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, width=width, height=height, color_system="truecolor", no_color=False)
    return "".join(segment.text for segment in console.render(dashboard)).splitlines()


def midway(source, look, *, training=False, protocol=-1):
    """Calls `look` with the dashboard and the recorder, two thirds into one protocol's trainings."""
    scenario, seen = load_scenario(source), []

    class Looking(ComparisonProgress):
        def run_began(self, recorder):
            super().run_began(recorder)
            if self.current != list(self.runs)[protocol]:
                return
            trainings = itertools.count()

            def look_once(event):
                if next(trainings) == wanted:
                    seen.append(look(Dashboard("title", self), recorder))

            recorder.listen(TrainingEnded, look_once)

    wanted = scenario.clients * scenario.rounds * 2 // 3
    compare(scenario, training=training, workers=0, watcher=Looking(scenario, training=training))
    return seen[0]


def screen(source, width=80, height=24, **more):
    return "\n".join(midway(source, lambda dashboard, _: frame(dashboard, width, height), **more))


def test_80_by_24_shows_progress_both_curves_nodes_and_outages():
    dropout = {"node": 3, "at": "0.1 s"}
    source = {"rounds": 6, "model": {"hidden": [8]}, "protocols": ["fedavg", "fibfl", "local"]}
    text = screen(source | {"dropouts": [dropout]}, training=True, protocol=1)
    assert re.search(r"A fedavg +━+ +6/6 +\d+\.\d% .* done", text)
    assert re.search(r"C local +─+ +queued", text)
    assert re.search(r"× 3|3 ×", text)
    for part in (
        "server 100 Mbit/s",
        "against simulated time",
        "against wire bytes",
        "100%┤",
        "kB",
        "offline 1",
    ):
        assert part in text
    assert "100 ms client 3 is offline" in text


def test_an_estimate_shows_bytes_against_time():
    text = screen({"rounds": 6, "protocols": ["fedavg"]})
    assert "wire bytes against simulated time" in text
    assert "accuracy" not in text
    assert re.search(r"\[.\]", text)  # the server


def test_the_ring_is_in_its_adopted_order():
    source = {"rounds": 3, "data": SKEWED, "protocols": ["fibfl++"]}
    lines, order = midway(source, lambda dashboard, recorder: (frame(dashboard, 60, 12), recorder.order))
    strip = next(line for line in lines if line.startswith("ring"))
    assert [int(name) for name in re.findall(r"\d", strip)] == order != sorted(order)


@pytest.mark.parametrize("protocol", ["fibfl", "fedavg", "local"])
def test_each_of_200_clients_has_a_mark(protocol):
    text = screen({"clients": 200, "rounds": 2, "data": STAND_IN, "protocols": [protocol]})
    legend, server = 4, protocol == "fedavg"
    assert len(re.findall("[●◆○×]", text)) == 200 + legend + server


def test_one_offline_client_among_thousands_stays_in_sight():
    source = {"clients": 2000, "rounds": 1, "data": STAND_IN, "protocols": ["local"]}
    text = screen(source | {"dropouts": [{"node": 777, "at": "0 s"}]})
    assert text.count("×") == 2
    assert "a mark is" in text


@pytest.mark.parametrize("clients", [1, 2, 7, 45])
@pytest.mark.parametrize("protocol", [1, -1])
def test_every_window_is_filled_exactly(clients, protocol):
    label = "病院 [red] e\u0301 " + "long " * 20
    protocols = ["local", "fedavg", *({"name": "rdfl", "label": f"{label}{n}"} for n in range(7))]
    sizes = [(w, h) for w in (1, 9, 26, 40, 60, 72, 80, 121, 200) for h in (1, 3, 6, 15, 20, 24, 27, 30, 60)]

    def look(dashboard, _):
        return [(w, h, frame(dashboard, w, h)) for w, h in sizes], frame(dashboard, 80, 30, "ascii")

    source = {"clients": clients, "rounds": 3, "data": STAND_IN, "protocols": protocols}
    frames, in_ascii = midway(source, look, protocol=protocol)
    for width, height, lines in frames:
        assert [cell_len(line) for line in lines] == [width] * height
    assert all(line.isascii() and len(line) == 80 for line in in_ascii)


def test_drawing_while_the_run_goes_on_changes_nothing():
    churn = {"online": "2 s", "offline": "1 s"}
    scenario = load_scenario({"rounds": 30, "protocols": ["fedavg", "fibfl"], "churn": churn})
    progress, results = ComparisonProgress(scenario, training=False), []
    thread = threading.Thread(
        target=lambda: results.append(compare(scenario, training=False, watcher=progress))
    )
    thread.start()
    dashboard = Dashboard("title", progress)
    while thread.is_alive():
        assert len(frame(dashboard, 80, 24)) == 24
    assert results[0].runs == compare(scenario, training=False).runs


def test_a_point_lies_on_the_row_and_column_of_its_ticks():
    canvas = Canvas(60, 11)
    curves = [Curve("one", "A", "red", [(1, 0.2), (10, 0.8)]), Curve("two", "B", "blue", [(100, 0.4)])]
    draw_chart(canvas, curves, SECONDS, y_unit="fraction", target=0.9)
    lines = "".join(segment.text for segment in canvas.segments(ascii_only=False)).splitlines()
    row = next(line for line in lines if "A" in line)
    assert row.startswith(" 80%┤")
    assert row.index("A") == lines[-1].index("┴10 s")


@pytest.mark.parametrize("rows", range(3, 40))
@pytest.mark.parametrize("lowest", [0, 0.33, 0.9, 1])
def test_percentages_fall_exactly_on_rows(rows, lowest):
    axis = ChartAxis.of_accuracies([lowest], rows)
    places = [axis.share(value) * (rows - 1) for value, _ in axis.visible(rows - 1, 0)]
    assert axis.low <= lowest
    assert len(places) > 1
    assert places == pytest.approx([round(place) for place in places], abs=1e-4)


def test_a_protocol_with_no_bytes_is_a_level_line():
    canvas = Canvas(60, 11)
    draw_chart(
        canvas, [Curve("local", "A", "red", [(0, 0.85), (0, 0.8)])], BYTES, y_unit="fraction", target=0.9
    )
    text = "".join(segment.text for segment in canvas.segments(ascii_only=False))
    assert "local, 0 B" in text
    assert re.search(r" 80%┤A( \S){20}", text)


def test_a_long_curve_is_thinned_and_keeps_its_ends():
    rounds = [r.round for r in thinned([Round(n, "", n, n, n, n, 1) for n in range(1, 10_001)])]
    assert len(rounds) <= 201
    assert (rounds[:3], rounds[-1]) == ([1, 2, 3], 10_000)


def test_a_pipe_gets_a_few_plain_lines():
    churn = {"online": "2 s", "offline": "1 s"}
    scenario = load_scenario({"clients": 3, "rounds": 300, "protocols": ["fedavg", "local"], "churn": churn})
    console = Console(file=io.StringIO(), force_terminal=False)
    with watch(console, "title", scenario, training=False) as watcher:
        compare(scenario, training=False, watcher=watcher)
    text = console.file.getvalue()
    assert "\x1b" not in text
    assert re.findall(r"fedavg: round (\d+)/300", text) == ["60", "120", "180", "240", "300"]
    assert text.count("went offline") in range(3, 7)
    assert text.splitlines()[-1].startswith("local: round 300/300")


def test_colours_are_fixed_distinct_and_legible_on_white_and_dark():
    fixed = colours([(name, name) for name in BUILT_IN])
    mixed = colours([("mine", "a.py:f"), ("first", "fedavg"), ("second", "fedavg")])
    assert mixed["first"] == fixed["fedavg"]
    assert len({*fixed.values(), mixed["mine"], mixed["second"]}) == len(BUILT_IN) + 2
    for colour in [*fixed.values(), *SPARE]:
        red, green, blue = (((part / 255 + 0.055) / 1.055) ** 2.4 for part in bytes.fromhex(colour[1:]))
        light = 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05
        assert min(1.05 / light, light / 0.063) >= 3, colour  # against white, and #1e1e1e


def test_users_text_cannot_steer_the_terminal():
    assert plain("Zürich\x1b[2J\n\u202e病") == "Zürich\\x1b[2J\\n\\u202e病"
    assert [listed(list("abcde"[:n])) for n in (1, 2, 5)] == ["a", "a and b", "a, b, c and 2 more"]
