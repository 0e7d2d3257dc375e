"""Tasks that depend on one another's progress: a cluster's, and a persistent workgroup's tiles.

A cluster's members share their loads. So one computes a step only when all have loaded it, and
loads into a stage only when all are done with it. A tile that follows another loads while that one
finishes, and computes once that one's sums have left the registers.
"""

from archmodel.engine.compute.counters import count_down
from archmodel.engine.compute.program import Context, TaskRow
from archmodel.engine.compute.state import Compute
from archmodel.engine.compute.units import LOADS
from archmodel.engine.core.lists import NEVER
from archmodel.engine.core.wheel import Happening, schedule
from archmodel.engine.jit import inline, kernel
from archmodel.plan.tables import MAX_DEPTH, NONE


@kernel
def read_limits(compute: Compute, context: Context) -> None:
    """How far the others let this task go."""
    task = compute.tasks[context.task]
    loaded = retired = NEVER
    for index in range(task.first_mate, task.end_mate):
        if index != context.task:
            loaded = min(loaded, compute.tasks[index].loaded)
            retired = min(retired, compute.tasks[index].retired)
    if task.follows != NONE and compute.tasks[task.follows].retired != NEVER:
        loaded = 0
    context.compute_limit, context.start_limit = loaded, retired + task.depth


@inline
def _wake_if_held(compute: Compute, task: TaskRow) -> None:
    if task.context:
        context = compute.contexts[task.context]
        if context.computed >= context.compute_limit or context.started >= context.start_limit:
            schedule(compute.wheel, compute.wheel.now, Happening.WAKE, task.context)


@kernel
def tell_progress(compute: Compute, context: Context) -> None:
    task, issued = compute.tasks[context.task], context.cursors[LOADS].sequence
    loaded, retired = context.computed, context.retired
    while loaded < issued and not context.stages[loaded & (MAX_DEPTH - 1)].outstanding[LOADS]:
        loaded += 1
    if context.step == task.end_step and issued == context.started:
        loaded = NEVER if loaded == issued else loaded
        retired = NEVER if retired == issued else retired
        if task.successor != NONE and not task.handed_over:
            task.handed_over = True
            count_down(compute, task.successor)
    if loaded != task.loaded or retired != task.retired:
        task.loaded, task.retired = loaded, retired
        for index in range(task.first_mate, task.end_mate):
            if index != context.task:
                _wake_if_held(compute, compute.tasks[index])
        if retired == NEVER and task.successor != NONE:
            _wake_if_held(compute, compute.tasks[task.successor])
