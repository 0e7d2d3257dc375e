"""Fit the keys of `[experts]` on the `fit` rows of experts.csv and grouped-gemms.csv."""

from collections.abc import Callable

import numpy as np

from archmodel import load_machine
from archmodel.validation.serving.experts import exchange_point, grouped_gemm_point
from archmodel.validation.suite import Point, reference_table

ROUNDS, STEP = 2, 0.05


def fit(table: str, point_of: Callable[..., Point], *names: str) -> None:
    """Least squares on the logarithms, from `h100`'s values and with the slopes found there."""
    rows, keys = reference_table(table).query("use == 'fit'"), [f"experts.{n}" for n in names]

    def errors(logs: np.ndarray) -> np.ndarray:
        overrides = dict(zip(keys, np.exp(logs).tolist(), strict=True))
        points = [point_of(row, overrides) for row in rows.itertuples()]
        return np.log([point.ours / point.reference for point in points])

    logs = np.log([getattr(load_machine("h100").experts, name) for name in names])
    now = errors(logs)
    slopes = np.transpose([(now - errors(logs - STEP * way)) / STEP for way in np.eye(len(keys))])
    for _ in range(ROUNDS):
        logs -= np.linalg.lstsq(slopes, now, rcond=None)[0]
        now = errors(logs)
    for key, value in zip(keys, np.exp(logs), strict=True):
        print(f"{key} = {value:.3g}")
    print("errors:", *(f"{error:+.1%}" for error in np.expm1(now)))


if __name__ == "__main__":
    fit("experts.csv", exchange_point, "start_ns", "unit_gb_per_s")
    fit("grouped-gemms.csv", grouped_gemm_point, "epilogue_bytes_per_cycle")
