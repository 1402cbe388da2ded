import re
import textwrap
from pathlib import Path

import pytest

import firma_net
from firma_net.errors import InputError, RunError


@pytest.fixture
def estimate(tmp_path):
    def estimate(code, options=None, **scenario):
        (tmp_path / "mine.py").write_text("import asyncio\nfrom firma_net import *\n" + textwrap.dedent(code))
        protocol = {"name": f"{tmp_path}/mine.py:mine", **(options or {})}
        return firma_net.estimate({"clients": 4, "rounds": 5, "protocols": [protocol], **scenario}).runs[0]

    return estimate


def test_an_error_shows_the_users_traceback_with_node_and_round(estimate):
    code = """
        async def mine(node, options):
            async for round in node.rounds():
                if (node.index, round) == (2, 3):
                    {}["oops"]
    """
    with pytest.raises(RunError) as caught:
        estimate(code)
    text = str(caught.value)
    assert text.startswith("mine failed at node 2 in round 3:") and text.endswith("KeyError: 'oops'")
    assert 'mine.py", line 7, in mine' in text and "runtime" not in text


@pytest.mark.parametrize(
    ("code", "options", "why"),
    [
        ("def mine(node, options): pass", {}, "async def mine"),
        ("async def other(node, options): pass", {}, "defines no function 'mine'"),
        ("async def mine(node, options: int): pass", {}, "subclass of firma_net.Options"),
        ("async def mine(:", {}, "SyntaxError"),
        ("import not_installed", {}, "line 3.*\n.*\nModuleNotFoundError"),
        (
            "class O(Options):\n    hops: int = 1\nasync def mine(node, o: O): pass",
            {"hop": 2},
            "did you mean 'hops'",
        ),
        ("class O(Options):\n    topology = 'mesh'\nasync def mine(node, o: O): pass", {}, "topology"),
    ],
)
def test_a_wrong_file_or_option_is_refused_before_the_run(estimate, code, options, why):
    with pytest.raises(InputError, match=why):
        estimate(code, options)


@pytest.mark.parametrize("faults", [{}, {"churn": {"online": "1 h", "offline": "1 ms"}}])
def test_a_deadlock_ends_the_run_with_the_reason(estimate, faults):
    code = """
        async def mine(node, options):
            ring = Ring(node)
            async for round in node.rounds():
                if (node.index, round) == (1, 2):
                    await asyncio.Event().wait()
                await ring.exchange(node.shared)
    """
    with pytest.raises(RunError, match=r"mine is deadlocked: .*0 waits in round 2 for 1;"):
        estimate(code, **faults)


@pytest.mark.parametrize("then", ["await asyncio.sleep(1)", "await asyncio.Event().wait()"])
def test_an_error_in_a_background_task_fails_the_run(estimate, then):
    code = f"""
        async def fail():
            raise KeyError("oops")

        async def mine(node, options):
            task = asyncio.create_task(fail())
            async for round in node.rounds():
                {then}
    """
    with pytest.raises(RunError, match=r"(?s)mine failed at node 0.*in fail.*KeyError: 'oops'"):
        estimate(code)


def test_a_background_error_that_the_protocol_handles_is_no_failure(estimate):
    code = """
        async def fail():
            raise KeyError("oops")

        async def mine(node, options):
            async for round in node.rounds():
                task = asyncio.create_task(fail())
                await asyncio.sleep(1)
                await asyncio.gather(task, return_exceptions=True)
    """
    assert estimate(code).stopped is None


def test_a_protocol_that_stops_early_says_so(estimate):
    code = """
        async def mine(node, options):
            async for round in node.rounds():
                if round == 3:
                    return
    """
    assert estimate(code).stopped == "the protocol ended after round 2"


def test_the_star_in_the_docs_survives_dropouts(estimate):
    body = re.search(
        r"```py\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(), re.DOTALL
    )[1]
    code = 'import numpy as np\nclass Median(JointOptions):\n    topology, shares_head = "star", True\n'
    code += "async def mine(node, options: Median):\n" + textwrap.indent(body, "    ")
    run = estimate(code, dropouts=[{"node": 0, "at": "1 s"}])
    assert [round.participants for round in run.history] == [4, 3, 3, 3, 3]


def test_a_node_can_send_while_it_trains(estimate):
    code = """
        async def mine(node, options: JointOptions):
            ring = Ring(node)
            async for _ in node.rounds():
                await asyncio.gather(node.train(options.training), ring.exchange(node.shared))
    """
    run = estimate(code, compute={"speed": "100 MFLOP/s"})
    assert run.simulated_seconds == pytest.approx(max(node.compute_seconds for node in run.nodes))
