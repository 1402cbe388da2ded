"""What a user's protocol may do with real weights."""

import textwrap

import numpy as np
import pytest
from torch import nn

from firma_net.errors import RunError
from firma_net.runtime.federation import prepare
from firma_net.runtime.lifecycle import run_protocol
from firma_net.scenario.draft import load_scenario
from firma_net.wire.codecs import CodecSettings
from firma_net.wire.coder import FrameCoder
from firma_net.wire.frame import unpack
from firma_net.wire.message import Message

STAR = """
class Mine(JointOptions):
    topology, shares_head = "star", True

async def mine(node, options: Mine):
    star, velocity = Star(node), 0
    if node.is_server:
        async for _ in node.rounds():
            replies = await star.collect(node.shared.astype(np.float64))
            total = sum(reply["samples"] for reply in replies)
            velocity = {momentum} * velocity + sum(r["update"] * (r["samples"] / total) for r in replies)
            node.shared = node.shared + velocity
            assert node.shared[node.is_buffer][16:].min(initial=1) > 0
    else:
        async for model in star.models():
            node.shared = model
            await node.train(options.training)
            await star.reply(node.shared.astype(np.float64) - model, samples=node.samples)
"""


def normed(features, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(features, 16), nn.BatchNorm1d(16), nn.Linear(16, classes))


@pytest.fixture
def simulate(tmp_path, workers):
    def simulate(protocol, **changes):
        if isinstance(protocol, str) and "async" in protocol:
            heading = "import asyncio\nimport numpy as np\nfrom firma_net import *\n"
            (tmp_path / "mine.py").write_text(heading + textwrap.dedent(protocol))
            protocol = f"{tmp_path}/mine.py:mine"
        scenario = load_scenario(
            {"clients": 3, "rounds": 3, "model": {"hidden": 16}, "protocols": [protocol]} | changes
        )
        return run_protocol(prepare(scenario, training=True), scenario.protocols[0], workers)

    return simulate


def test_fedavg_written_again_is_the_built_in_one(simulate):
    def scores(protocol):
        return [round.accuracy for round in simulate(protocol).history]

    assert (
        scores(STAR.format(momentum=0))
        == scores("fedavg")
        != scores({"name": "fedavg", "keep_momentum": True})
    )


@pytest.mark.parametrize(
    "protocol", [STAR.format(momentum=0.9), {"name": "fedavg", "codec": "top-k"}], ids=["momentum", "top-k"]
)
def test_batch_norm_statistics_stay_valid(simulate, protocol):
    run = simulate(protocol, rounds=6, model={"factory": normed}, training={"batch_size": 16})
    assert not run.divergences and run.accuracy > 0.8


@pytest.mark.parametrize("codec", ["float16", "int4", "top-k"])
@pytest.mark.parametrize(
    ("name", "start", "size"), [("weights", None, 600), ("weights", 250, 100), ("update", None, 600)]
)
def test_buffers_pass_a_codec_exactly(codec, name, start, size):
    rng, buffers = np.random.default_rng(0), [range(280, 300), range(590, 600)]
    first = rng.random(600, np.float32)
    sender, receiver = (FrameCoder(CodecSettings(kind=codec).build(), first, buffers) for _ in range(2))
    exact = np.isin(np.arange(size) + (start or 0), np.concatenate(buffers))
    for round in (1, 2):
        fields = {name: rng.random(size, np.float32)} | ({"offset": start} if start else {})
        received = receiver.decode(unpack(sender.encode(Message(name, round, 0, fields))))[name]
        assert np.array_equal(received[exact], fields[name][exact])
        assert not np.array_equal(received, fields[name])


def test_weights_assigned_during_a_training_are_not_lost(simulate):
    code = """
        async def mine(node, options: JointOptions):
            async for _ in node.rounds():
                start = node.shared
                training = asyncio.create_task(node.train(options.training))
                await asyncio.sleep(1e-9)
                node.shared = start + 100
                await training
                change = node.shared - start - 100
                assert 1e-3 < abs(change).max() < 10
                node.shared = start
    """
    assert simulate(code).stopped is None


def test_a_second_training_in_a_round_gets_fresh_batches(simulate):
    code = """
        class Mine(JointOptions):
            shares_head = True
            keep_momentum: bool = False

        async def mine(node, options: Mine):
            async for _ in node.rounds():
                start, ends = node.shared, []
                for _ in range(3):
                    node.shared = start
                    await node.train(options.training)
                    ends.append(node.shared.tobytes())
                assert len(set(ends)) == 3
    """
    assert simulate(code).stopped is None


def test_weights_of_the_wrong_shape_fail_at_the_sender(simulate):
    code = """
        async def mine(node, options):
            ring = Ring(node)
            async for _ in node.rounds():
                await ring.exchange(node.shared[:5] if node.index == 1 else node.shared.astype(float))
    """
    with pytest.raises(RunError, match=r"(?s)failed at node 1 in round 1.*not \(5,\)"):
        simulate(code)
