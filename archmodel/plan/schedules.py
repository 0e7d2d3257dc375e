"""How a launch's tiles reach workgroups. Each tile stays a task, whatever the schedule."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import NotApplicableError
from archmodel.plan import stream_k, tables
from archmodel.plan.builder import GpuBuilder
from archmodel.plan.rows import TaskRows, joined
from archmodel.plan.tables import NONE, Step, Wait
from archmodel.trace.gemm import DYNAMIC, STREAM_K

Indices = NDArray[np.int64]


@dataclass
class _Grid:
    """A launch's persistent workgroups, in teams of one cluster's size."""

    latest: Indices  # [team, member]: the task that it was given last
    turn: int = 0  # the team that gets the next cluster


@dataclass
class Schedule:
    """One kernel's, on one GPU. Tiles that are added with the same release are one launch."""

    name: str = DYNAMIC
    cluster_size: int = 1
    partial_bytes: int = 0  # of one tile's sums
    _grids: dict[Wait | None, _Grid] = field(default_factory=dict)

    def arrange(self, gpu: GpuBuilder, rows: TaskRows, release: Wait | None) -> TaskRows:
        """The tasks that run these tiles, for the end of the GPU's plan."""
        if not len(rows.tasks) or (self.name, self.cluster_size) == (DYNAMIC, 1):
            return rows
        first = rows.tasks[0]
        places = gpu.plan.units_of(first["pool"]) * int(first["resident"])
        teams = places // self.cluster_size
        if not teams:
            raise NotApplicableError(
                f"a cluster's {self.cluster_size} workgroups must be resident together, "
                f"but the GEMM's compute units hold {places}"
            )
        rows = _by_cluster(rows)
        if self.name != DYNAMIC:
            grid = self._grids.setdefault(release, _Grid(np.full((teams, self.cluster_size), NONE)))
            rows = self._deal(gpu, rows, grid)
        rows.tasks["cluster"] += gpu.tasks
        return rows

    def _deal(self, gpu: GpuBuilder, rows: TaskRows, grid: _Grid) -> TaskRows:
        """Team i takes clusters i, i + teams and so on, however late it runs."""
        teams, size = grid.latest.shape
        if self.name == STREAM_K:
            rows, team = stream_k.divide(gpu, rows, teams, size, self.partial_bytes)
        else:
            team = (grid.turn + rows.tasks["cluster"]) % teams
            grid.turn = int(team[-1]) + 1
        rows, team = _fill_first_clusters(rows, team, grid)
        cluster = rows.tasks["cluster"]
        worker = team * size + np.arange(len(cluster)) - np.searchsorted(cluster, cluster)
        order, latest = np.argsort(worker, kind="stable"), grid.latest.reshape(-1)
        worker, task = worker[order], gpu.tasks + order
        is_first = np.diff(worker, prepend=NONE) != 0
        rows.tasks["follows"][order] = np.where(is_first, latest[worker], np.roll(task, 1))
        np.maximum.at(latest, worker, task)
        return rows


def _by_cluster(rows: TaskRows) -> TaskRows:
    """A cluster is launched where its first member is. Clusters are numbered in that order."""
    cluster = rows.tasks["cluster"]
    alone = -1 - np.arange(len(cluster))
    _, firsts, inverse = np.unique(
        np.where(cluster == NONE, alone, cluster), return_index=True, return_inverse=True
    )
    number = np.argsort(np.argsort(firsts))[inverse]
    order = np.argsort(number, kind="stable")
    rows = rows.select(order)
    rows.tasks["cluster"] = number[order]
    return rows


def _fill_first_clusters(rows: TaskRows, team: Indices, grid: _Grid) -> tuple[TaskRows, Indices]:
    """A team takes its room all at once, so idle tasks fill up a first cluster that is ragged."""
    cluster = rows.tasks["cluster"]
    teams, firsts = np.unique(team, return_index=True)
    firsts = firsts[grid.latest[teams, 0] == NONE]
    copied = np.repeat(firsts, grid.latest.shape[1] - np.bincount(cluster)[cluster[firsts]])
    if not len(copied):
        return rows, team
    steps = np.array([tuple(Step(task)) for task in range(len(copied))], tables.STEP)
    idle = TaskRows(rows.tasks[copied], steps, rows.accesses[:0])
    idle.tasks["done"] = NONE
    filled = joined([rows, idle])
    order = np.argsort(filled.tasks["cluster"], kind="stable")
    return filled.select(order), np.append(team, team[copied])[order]
