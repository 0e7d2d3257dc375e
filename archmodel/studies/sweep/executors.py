"""Where points run. Each function hands every point's rows to `finish`, as soon as it has them."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from archmodel.errors import InputError, require, warn
from archmodel.io.json_file import read_json
from archmodel.studies.pool import available_cores, map_on_threads
from archmodel.studies.sweep.points import Attachment, Point
from archmodel.studies.sweep.worker import Rows, failed, run_point

Finish = Callable[[Point, Rows], None]

CONNECT_SECONDS = 15


def on_threads(
    points: Sequence[Point], attachments: Mapping[str, Attachment], finish: Finish, jobs: int | None
) -> None:
    cores = jobs or available_cores()
    workers, storing = min(cores, len(points)), threading.Lock()

    def work(point: Point, cancel: threading.Event) -> None:
        def check(label: str, fraction: float) -> None:
            if cancel.is_set():
                raise KeyboardInterrupt

        rows = run_point(point, attachments, cores // workers, check)
        with storing:
            finish(point, rows)

    try:
        map_on_threads(work, points, workers)
    finally:
        with storing:  # let a point that is being stored get there
            pass


def on_cluster(
    points: Sequence[Point], attachments: Mapping[str, Attachment], finish: Finish, scheduler: Any
) -> None:
    """Dask hands the points of a lost worker to the others."""
    distributed = require("distributed", "cluster")
    with _client(distributed, scheduler) as client:
        if not client.nthreads():
            warn("the scheduler has no workers yet; waiting for some")
        # As tasks, and not scattered, so that the scheduler can send them again.
        shared = {
            digest: client.submit(_itself, attachment, pure=False)
            for digest, attachment in attachments.items()
        }
        pending = {}
        for point in points:
            own = {digest: shared[digest] for digest in point.attachments.values()}
            pending[client.submit(run_point, point, own, pure=False)] = point
        try:
            for future in distributed.as_completed(list(pending), loop=client.loop):
                point = pending.pop(future)
                finish(point, _rows_of(distributed, future, point))
        finally:
            with suppress(OSError, CancelledError):
                client.cancel(list(pending))


def _itself(attachment: Attachment) -> Attachment:
    return attachment


def _rows_of(distributed: Any, future: Any, point: Point) -> Rows:
    try:
        return future.result()
    except distributed.KilledWorker:
        return failed(point.schemes, "every worker that ran it died; it may need more memory")
    except InputError:
        raise
    except (CancelledError, OSError):
        raise InputError("the scheduler was lost; run the sweep again to resume") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"the cluster cannot run points: {cause}") from None


@contextmanager
def _client(distributed: Any, scheduler: Any) -> Iterator[Any]:
    """From an address, the file that `dask scheduler --scheduler-file` wrote, or a client."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    address = getattr(scheduler, "scheduler_address", str(scheduler))  # a cluster has one
    if address.lower().endswith(".json"):
        address = read_json(Path(address)).get("address")
        if not isinstance(address, str):
            raise InputError(f"{scheduler}: has no address; is it Dask's --scheduler-file?")
    with ExitStack() as stack:
        for log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)  # what matters comes back as an error, in one line
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"--scheduler {scheduler}: cannot connect: {cause}") from None
        yield stack.enter_context(client)
