"""The keyword `scale` of a study, and the label that its estimates carry."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from archmodel.errors import warn
from archmodel.plan.scale import current_setting, parse_scale, scaling
from archmodel.results import Result
from archmodel.studies.simulate import WATCHING


def takes_scale(study: Callable[..., Result]) -> Callable[..., Result]:
    """Give a study the keyword `scale`, which holds for every plan that it runs."""

    @wraps(study)
    def scaled(*arguments: Any, scale: int | str | None = None, **keywords: Any) -> Result:
        outer = current_setting()  # of a study that calls this one
        asked = outer.scale if scale is None else parse_scale(scale)
        if asked != 1 and (watching := next(filter(keywords.get, WATCHING), None)):
            warn(f"--{watching} needs every byte, so the run is not thinned and runs whole")
            asked = 1
        with scaling(asked) as setting:
            result = study(*arguments, **keywords)
        outer.used.update(setting.used)
        result.provenance |= scale_facts(setting.used)
        return result

    signature = inspect.signature(study)
    keyword = inspect.Parameter("scale", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = sorted([*signature.parameters.values(), keyword], key=lambda each: each.kind)
    scaled.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return scaled


def scale_facts(scales: Mapping[str, int]) -> dict[str, Any]:
    """For provenance, given the scale of each run. `scale` is the largest, and 1 means exact."""
    largest, smallest = max(scales.values(), default=1), min(scales.values(), default=1)
    if largest == 1:
        return {"scale": 1}
    estimate = f"estimates from a 1/{largest} scale model"
    if smallest < largest:
        estimate = f"estimates from scale models, of 1/{largest} at the smallest"
    return {"scale": largest, "scales": dict(scales), "estimate": estimate}
