import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firma_net.data.load import load_shards
from firma_net.data.partition import assign_owners
from firma_net.data.settings import DataSettings, PartitionSettings
from firma_net.errors import InputError

PARTITIONS = st.one_of(
    st.just(PartitionSettings()),
    st.sampled_from([1e-320, 1e-6, 0.01, 0.5, 1e9]).map(
        lambda alpha: PartitionSettings(kind="dirichlet", alpha=alpha)
    ),
    st.integers(1, 3).map(lambda k: PartitionSettings(kind="label-skew", primary_classes=k)),
)


def counts(partition, clients, per_class, classes=10, seed=0):
    """Clients × classes, for training and for a test set a fifth of the size."""
    ys = np.repeat(np.arange(classes), per_class), np.repeat(np.arange(classes), per_class // 5)
    owners = assign_owners(partition, *ys, classes, clients, seed)
    return [
        np.bincount(owner * classes + y, minlength=clients * classes).reshape(clients, classes)
        for owner, y in zip(owners, ys, strict=True)
    ]


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None)
@given(PARTITIONS, st.integers(1, 40), st.integers(0, 60), st.integers(0, 9), st.integers(0, 99))
def test_every_client_gets_a_training_and_a_test_sample(partition, clients, more_train, more_test, seed):
    random = np.random.default_rng(seed)
    ys = [random.choice(4, clients + more, p=[0.8, 0.15, 0, 0.05]) for more in (more_train, more_test)]
    for owner in assign_owners(partition, *ys, 4, clients, seed):
        assert set(owner) == set(range(clients))


def test_dirichlet_at_a_tiny_alpha_is_disjoint_complete_and_tested_on_what_it_trains_on():
    shards = load_shards(DataSettings(partition={"kind": "dirichlet", "alpha": 0.01}), 100, seed=0)
    for split in shards.train, shards.test:
        assert sorted(np.concatenate(split.rows)) == list(range(len(split.y)))
        assert all(map(len, split.rows))
    seen = [
        shards.class_counts(client)[shards.test.y[rows]].all() for client, rows in enumerate(shards.test.rows)
    ]
    assert np.mean(seen) > 0.95


def test_label_skew_follows_the_weights_exactly():
    train, test = counts(PartitionSettings(kind="label-skew"), clients=10, per_class=580)
    assert train[0].tolist() == [275, 100, 100, *[15] * 7]
    assert train[9].tolist() == [100, 100, *[15] * 7, 275]
    assert (train == 5 * test).all()


def test_label_skew_wraps_round_the_classes():
    train, _ = counts(PartitionSettings(kind="label-skew", primary_classes=2), clients=5, per_class=10_000)
    even, odd = 0.55 + 2 * 0.2 + 2 * 0.03, 0.55 + 0.2 + 3 * 0.03  # all clients' weights for a class
    weights = np.array([0.2, 0.2, 0.2, 0.03, 0.03, 0.03, 0.03, 0.03, 0.55, 0.55])
    assert train[4] == pytest.approx(10_000 * weights / np.tile([even, odd], 5), abs=1)


@pytest.mark.parametrize("alpha", [0.1, 0.8])
def test_dirichlet_shares_have_the_right_spread_and_one_draw_serves_both_sets(alpha):
    train, test = counts(
        PartitionSettings(kind="dirichlet", alpha=alpha), clients=10, per_class=500, classes=1000
    )
    assert (train / 500).var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.06)
    assert abs(train / 5 - test).max() < 1.3


def test_iid_shards_are_equal_and_mixed():
    train, _ = counts(PartitionSettings(), clients=7, per_class=1000)
    assert np.ptp(train.sum(axis=1)) == 1
    assert train.min() > 100


@pytest.mark.parametrize("kind", [{"kind": "dirichlet", "alpha": 0.001}, {"kind": "label-skew"}])
def test_a_hundred_thousand_clients_with_one_test_sample_each(kind):
    train, test = counts(PartitionSettings(**kind), clients=100_000, per_class=50_000)
    assert train.sum(axis=1).min() >= 1
    assert (test.sum(axis=1) == 1).all()


def test_shards_depend_on_the_seed_alone():
    first, again, other = (
        counts(PartitionSettings(kind="dirichlet"), 5, 50, seed=seed)[0] for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


def test_more_clients_than_samples_is_refused_with_both_numbers():
    assert len(load_shards(DataSettings(), 360, 0).names) == 360
    with pytest.raises(InputError, match=r"361 clients.*1,437 training and 360 test.*mnist"):
        load_shards(DataSettings(), 361, 0)


def test_more_primary_classes_than_classes_is_refused():
    with pytest.raises(InputError, match="is 11, but the data have 10"):
        load_shards(DataSettings(partition={"kind": "label-skew", "primary_classes": 11}), 3, 0)


def test_a_subset_keeps_the_class_mix_and_thins_the_test_set_in_proportion():
    shards = load_shards(DataSettings(samples=200), 1, 0)
    assert (len(shards.train.y), len(shards.test.y)) == (200, 51)
    assert set(shards.class_counts(0)) <= {19, 20, 21}
    with pytest.raises(InputError, match=r"5,000.*1,437"):
        load_shards(DataSettings(samples=5000), 1, 0)


def test_a_stand_in_costs_one_clients_memory():
    shards = load_shards(DataSettings(samples_per_client=10**6, classes=4), 10_000, 0, features=False)
    assert shards.train.x is None
    assert len({id(rows) for rows in shards.train.rows}) == 1
    assert {tuple(shards.class_counts(client)) for client in range(10_000)} == {(250_000,) * 4}
