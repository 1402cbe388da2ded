import random

import pytest

from firma_net.units import DIMENSIONS, FRACTION, RATE, SPEED, TIME, format_bytes, format_seconds


@pytest.mark.parametrize(
    ("dimension", "typed", "amount"),
    [
        *(
            (RATE, typed, 20e6)
            for typed in ("20 Mbit/s", "20 Mbps", "20mbps", "20 Mb/s", "2e4 kbit/s", "20 MBit/s")
        ),
        *((RATE, typed, 160e6) for typed in ("20 MB/s", "20MBps", "20 Mbyte/s", "20\u00a0MB / s")),
        (RATE, "1 MiB/s", 8 * 2**20),
        *((FRACTION, typed, 0.001) for typed in ("1e-3", 1e-3, "0.1%", "0.1 %", ".1%")),
        *((TIME, typed, 90) for typed in ("90 s", "1.5 min", "90000ms", "0.025 h", "90 Seconds")),
        (TIME, 0, 0),
        *((SPEED, typed, 1e10) for typed in ("10 GFLOP/s", "10 GFLOPS", "0.01 tflops")),
    ],
)
def test_quantities_as_people_type_them(dimension, typed, amount):
    assert dimension.parse(typed) == amount


@pytest.mark.parametrize(
    ("dimension", "typed", "why"),
    [
        (RATE, 20, "the unit is missing"),
        (RATE, "20 mb/s", "could be bits or bytes"),
        (RATE, "20 MBPS", "could be bits or bytes"),
        (RATE, "20 MB", "unknown unit 'MB'"),
        (RATE, "1,000 kbit/s", "comma"),
        (FRACTION, "0,5 %", "comma"),
        (FRACTION, 20, "more than 100%"),
        (FRACTION, True, "expected a fraction"),
        (TIME, "5 m", "unknown unit 'm'"),
        (TIME, "-5 s", "zero or more"),
        (TIME, "1e999 s", "finite"),
        (TIME, float("nan"), "expected a time"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_by_name(dimension, typed, why):
    with pytest.raises(ValueError, match=why):
        dimension.parse(typed)


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_what_is_written_reads_back_exactly(dimension):
    rng = random.Random(0)
    for _ in range(500):
        amount = rng.random() * 10 ** rng.randint(-9, 0 if dimension is FRACTION else 14)
        assert dimension.parse(dimension.write(amount)) == amount


def test_figures_for_people():
    assert list(map(format_bytes, (0, 999, 999_600, 12_345_678))) == ["0 B", "999 B", "1.00 MB", "12.3 MB"]
    assert list(map(format_seconds, (0, 0.0204, 9.996, 601, 7200))) == [
        "0 s",
        "20.4 ms",
        "10.0 s",
        "10.0 min",
        "2.00 h",
    ]
