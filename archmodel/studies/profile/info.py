"""`archmodel info PROFILE`: what it holds, without a simulation."""

import pandas as pd

from archmodel.io.paths import PathLike
from archmodel.results import Result, provenance
from archmodel.studies.profile.timeline import Timeline
from archmodel.trace.profile import read_profile


def profile_info(path: PathLike) -> Result:
    measured = read_profile(path)
    timeline = Timeline(measured.work, measured.calls)
    launches = timeline.launches
    kind = launches["call"].map(lambda number: measured.calls[number].kind).rename("kind")
    kinds = launches.groupby(kind)["length_us"].agg(launches="size", total_measured_us="sum")
    summary = {
        "gpu": measured.device.name,
        "world_size": measured.world_size,
        "busy_us": timeline.busy_us,
        "gemms": int((~launches["communicates"]).sum()),
        "gemm_shapes": measured.gemm_shapes,
        "collectives": int(launches["communicates"].sum()),
    }
    tables = {"summary": pd.DataFrame([summary]), "kinds": kinds.reset_index()}
    return Result(tables, provenance("info", kind="PyTorch profile", path=str(path)))
