"""A Dask scheduler (`dask_node.py FILE`) or worker (`dask_node.py FILE NAME`), on loopback only."""

import asyncio
import ipaddress
import sys

HOST = "127.0.0.1"


def stay_on_loopback(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        assert ipaddress.ip_address(arguments[1][0]).is_loopback, arguments[1]


async def serve(scheduler_file, name=None):
    from distributed import Scheduler, Worker

    common = {"host": HOST, "port": 0, "dashboard": False, "dashboard_address": f"{HOST}:0"}
    if name:
        node = Worker(scheduler_file=scheduler_file, name=name, nthreads=1, **common)
    else:
        node = Scheduler(scheduler_file=scheduler_file, **common)
    async with node:
        await node.finished()


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    asyncio.run(serve(*sys.argv[1:]))
