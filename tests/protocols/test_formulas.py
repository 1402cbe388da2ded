import itertools
import json
import math

import numpy as np
import pytest
from matrix_version import mixing_matrix

from firma_net.protocols.fibfl import FibflPlusPlusOptions
from firma_net.protocols.mixing import FIBONACCI, UNIFORM, blend, gated, spectrum
from firma_net.protocols.ordering import ring_cost, two_opt
from firma_net.wire.message import Message


def sent(weights, accuracy=1.0):
    return Message("weights", 1, 0, {"weights": np.array(weights, float), "accuracy": accuracy})


def cases(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_blend_matches_the_papers_code(shared):
    for case in cases(shared / "reference/blend.jsonl"):
        ring, theta = case["ring"], np.array(case["theta"])
        for _ in range(case["passes"]):
            offers = [sent(theta[client], case["train_accuracy"][client]) for client in ring]
            for place, client in enumerate(ring):
                left, right = offers[place - 1], offers[(place + 1) % len(ring)]
                shares = gated(FIBONACCI, left, right, case["threshold"])
                theta[client] = blend(
                    theta[client], left, right, case["retention"] ** (1 / case["passes"]), shares
                )
        np.testing.assert_allclose(theta, case["expected"], atol=1e-9)


def test_two_opt_is_as_good_as_the_papers_code(shared):
    for case in cases(shared / "reference/ring_order.jsonl"):
        counts = case["class_counts"]
        assert ring_cost(counts, range(len(counts))) == pytest.approx(case["identity_cost"])
        assert ring_cost(counts, two_opt(counts)) <= case["two_opt_cost"] + 1e-7


@pytest.mark.parametrize("clients", [1, 2, 3, 4, 9, 25])
def test_two_opt_leaves_no_reversal_that_helps(clients):
    counts = np.random.default_rng(clients).dirichlet([0.3] * 10, clients)
    order = two_opt(counts)
    assert order[0] == 0 and sorted(order) == list(range(clients))
    for start, stop in itertools.combinations(range(1, clients + 1), 2):
        other = order[:start] + order[start:stop][::-1] + order[stop:]
        assert ring_cost(counts, other) >= ring_cost(counts, order) - 1e-8


def test_a_gated_neighbour_keeps_half_its_prior_and_a_missing_one_gets_nothing():
    own, poor, good = np.zeros(1), sent([1], 0.34), sent([10], 0.9)

    def mix(left, right):
        return blend(own, left, right, 0.0, gated(FIBONACCI, left, right, 0.35))[0]

    assert mix(poor, good) == pytest.approx(FIBONACCI[0] / 2 + 10 * (FIBONACCI[1] / 2 + 0.5))
    assert mix(None, good) == mix(good, None) == pytest.approx(10)
    assert mix(poor, poor) == mix(poor, None) == mix(None, None) == 0


def test_the_schedule_of_fibfl_plus_plus():
    options = FibflPlusPlusOptions(name="fibfl++")
    assert [options.warm_up_rounds(rounds) for rounds in (1, 11, 12, 20)] == [1, 1, 2, 3]
    assert [options.pass_count(clients) for clients in (1, 5, 10)] == [1, 3, 5]
    assert [options.retention_in(round, 20) for round in (4, 12, 20)] == pytest.approx([0.4, 0.225, 0.05])


@pytest.mark.parametrize("shares", [FIBONACCI, UNIFORM])
@pytest.mark.parametrize(
    ("clients", "retention", "passes"), [(10, 0.5, 1), (10, 0.05, 5), (7, 0.4, 4), (2, 0.3, 1)]
)
def test_the_spectrum_is_that_of_the_mixing_matrix(clients, retention, passes, shares):
    one_pass = mixing_matrix(range(clients), retention ** (1 / passes), alpha=shares[0])
    a_round = np.linalg.matrix_power(one_pass, passes)
    found = spectrum(clients, retention, passes, shares)
    assert found.second_modulus == pytest.approx(sorted(abs(np.linalg.eigvals(one_pass)))[-2])
    assert found.far_weight == pytest.approx(a_round[math.floor(clients / 2), 0])
    assert found.true_retention == pytest.approx(a_round[0, 0])
