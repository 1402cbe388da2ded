import asyncio

import pytest

from firma_net.network.clock import Clock
from firma_net.runtime.sim.loop import SimulatedLoop


def run(coroutine):
    loop = SimulatedLoop(Clock())
    task = loop.create_task(coroutine)
    return (task.result() if loop.run_until(task.done) else "standstill"), loop.time()


def test_sleeps_queues_and_timeouts_keep_exact_time():
    async def main():
        queue = asyncio.Queue()
        asyncio.get_running_loop().call_later(3600, queue.put_nowait, "late")
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(2.5):
                await queue.get()
        await asyncio.sleep(0.5)
        return asyncio.get_running_loop().time(), await queue.get()

    assert run(main()) == ((3.0, "late"), 3600)


def test_sets_of_tasks_come_in_the_same_order_every_time():
    async def main():
        tasks = [asyncio.create_task(asyncio.sleep(1, number)) for number in range(50)]
        finished, _ = await asyncio.wait(tasks)
        return [task.result() for task in finished]

    assert len({tuple(run(main())[0]) for _ in range(5)}) == 1


def test_an_empty_queue_is_a_standstill_and_not_a_hang():
    async def main():
        await asyncio.Event().wait()

    assert run(main()) == ("standstill", 0)
