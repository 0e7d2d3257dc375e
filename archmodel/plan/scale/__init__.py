"""A scale model: 1/S of a plan's bytes on 1/S of its memory system, run by the same engine."""

from archmodel.plan.scale.choice import (
    AUTO,
    Estimate,
    Scale,
    ScaleModel,
    model_of,
    parse_scale,
    safe_scales,
)
from archmodel.plan.scale.setting import Setting, current_setting, scaling

__all__ = [
    "AUTO",
    "Estimate",
    "Scale",
    "ScaleModel",
    "Setting",
    "current_setting",
    "model_of",
    "parse_scale",
    "safe_scales",
    "scaling",
]
