"""The plan that the engine runs, and its builder."""

from archmodel.plan.builder import GpuBuilder, PlanBuilder, TaskBuilder
from archmodel.plan.model import Buffer, Contents, GpuPlan, Plan, StageLabel
from archmodel.plan.tables import (
    EVERY_GPU,
    LOCAL,
    NONE,
    Access,
    Op,
    Signal,
    Tile,
    TrafficClass,
    UnitKind,
    Wait,
)
from archmodel.plan.workgroups import Workgroups, launch, workgroups_of

__all__ = [
    "EVERY_GPU",
    "LOCAL",
    "NONE",
    "Access",
    "Buffer",
    "Contents",
    "GpuBuilder",
    "GpuPlan",
    "Op",
    "Plan",
    "PlanBuilder",
    "Signal",
    "StageLabel",
    "TaskBuilder",
    "Tile",
    "TrafficClass",
    "UnitKind",
    "Wait",
    "Workgroups",
    "launch",
    "workgroups_of",
]
