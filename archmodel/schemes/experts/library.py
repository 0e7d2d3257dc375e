"""The baseline, as with DeepEP: a kernel exchanges the tokens, and another sorts them by expert."""

import numpy as np

from archmodel.plan import UnitKind, Wait, launch
from archmodel.plan.software import launched
from archmodel.plan.workgroups import flushed
from archmodel.schemes.experts.routes import Places
from archmodel.schemes.experts.stage import ExpertStage
from archmodel.schemes.job import Job, Waits


def serial(job: Job) -> Waits:
    stage, after = ExpertStage(job), job.start
    received = stage.routes.by_token("received" if stage.dispatches else "partial sums")
    if stage.dispatches:
        after = _reorder(stage, received, _exchange(stage, received, after))
    after = [launch(gpu, stage.shares[gpu.rank], after[gpu.rank]) for gpu in stage.gpus]
    if stage.dispatches:
        return after
    return _exchange(stage, received, _reorder(stage, received, after))


def exchange_alone(job: Job) -> Waits:
    """As the library's own benchmark runs it: with no GEMM, and no reordering."""
    stage = ExpertStage(job)
    return _exchange(stage, stage.routes.by_token("received"), job.start)


def _exchange(stage: ExpertStage, received: Places, after: Waits) -> list[Wait]:
    """The library's kernel. Half of its units send, and half empty the inbox."""
    flow = stage.flow(stage.library([stage.units_alone]))
    if stage.dispatches:
        stage.routes.dispatch(flow, received, None, staged=True)
    else:
        stage.routes.combine(flow, received, staged=True)
    flow.seal()
    pool, opened = stage.plan.pool(UnitKind.COMPUTE), stage.handshake(after)
    return [
        flushed(gpu, flow.add(gpu, [launched(gpu, opened[gpu.rank])], pool)) for gpu in stage.gpus
    ]


def _reorder(stage: ExpertStage, received: Places, after: Waits) -> Waits:
    """Copy each token to the rows of its experts, or sum those rows."""
    routes, flow = stage.routes, stage.plain_kernel("reorder")
    rows, gpu = routes.rows(), routes.copies.gpu
    moves = flow.moves(np.ones(len(gpu), bool), gpu, received.when, routes.turn)
    source, result = (received, rows) if stage.dispatches else (rows, received)
    moves.load(source.copy, source.address)
    moves.store(result.copy, gpu[result.copy], result.address)
    flow.seal()
    return [stage.launch(flow, gpu, after[gpu.rank]) for gpu in stage.gpus]
