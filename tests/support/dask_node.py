"""A Dask scheduler (`dask_node.py FILE`) or worker (`dask_node.py FILE NAME`), on loopback only."""

import asyncio
import ipaddress
import sys
import threading
from pathlib import Path

HOST = "127.0.0.1"
HUNG_GB_PER_S = 14


def stay_on_loopback(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        assert ipaddress.ip_address(arguments[1][0]).is_loopback, arguments[1]


def hang_in_one_point(marker, name):
    """The first worker to begin that point says so and never ends it, so it has work to lose."""
    from archmodel.studies.sweep import worker

    rows_of = worker._rows

    def hanging(run, point):
        if point.machine.link.gb_per_s == HUNG_GB_PER_S and not marker.exists():
            marker.write_text(name)
            threading.Event().wait()
        return rows_of(run, point)

    worker._rows = hanging


async def serve(scheduler_file, name=None):
    from distributed import Scheduler, Worker

    common = {"host": HOST, "port": 0, "dashboard": False, "dashboard_address": f"{HOST}:0"}
    if name:
        hang_in_one_point(Path(scheduler_file).with_name("hung"), name)
        node = Worker(scheduler_file=scheduler_file, name=name, nthreads=1, **common)
    else:
        node = Scheduler(scheduler_file=scheduler_file, **common)
    async with node:
        await node.finished()


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    asyncio.run(serve(*sys.argv[1:]))
