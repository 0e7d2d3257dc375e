"""What `explain` hears of one GPU: each batch that enters the cache, and each DRAM request."""

from archmodel.engine.core.batches import Batch, Role
from archmodel.engine.core.logs import Logs
from archmodel.engine.jit import I32, U8, Rows, Struct, kernel
from archmodel.plan.tables import NONE

RECORDS = 1 << 16  # of either kind, before Python takes them
MARGIN_RECORDS = 1 << 13  # more than one event adds


class AccessRecord(Struct):
    address: int
    row_stride: int
    row_bytes: I32
    rows: I32
    access: I32  # its row in the plan; NONE if another GPU sent it
    partition: I32
    op: U8


class RequestRecord(Struct):
    address: int
    access: I32  # of the batch that set it off, as above
    source: I32
    op: U8
    burst_mask: U8
    cached: bool


class Recorder(Struct):
    is_on: bool
    accesses: Rows[AccessRecord]
    requests: Rows[RequestRecord]
    access_count: int
    request_count: int
    access: int  # these two of the batch at hand
    cached: bool


@kernel
def blame(recorder: Recorder, batch: Batch) -> None:
    """The requests that follow are this batch's doing."""
    recorder.access = batch.access if batch.role == Role.OWN else NONE
    recorder.cached = batch.cached


@kernel
def record_access(recorder: Recorder, logs: Logs, batch: Batch) -> None:
    blame(recorder, batch)
    if batch.cached:
        record = recorder.accesses[recorder.access_count]
        record.address, record.row_stride = batch.address, batch.row_stride
        record.row_bytes, record.rows = batch.row_bytes, batch.rows
        record.access, record.partition, record.op = recorder.access, batch.partition, batch.op
        recorder.access_count += 1
        logs.full |= recorder.access_count >= RECORDS


@kernel
def record_request(
    recorder: Recorder, logs: Logs, address: int, op: int, burst_mask: int, source: int
) -> None:
    record = recorder.requests[recorder.request_count]
    record.address, record.op, record.burst_mask, record.source = address, op, burst_mask, source
    record.access, record.cached = recorder.access, recorder.cached
    recorder.request_count += 1
    logs.full |= recorder.request_count >= RECORDS
