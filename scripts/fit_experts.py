"""Fit `experts.start_ns` and `experts.unit_gb_per_s` on the `fit` rows of experts.csv."""

import numpy as np

from archmodel import load_machine
from archmodel.validation.serving.experts import exchange_point
from archmodel.validation.suite import reference_table

KEYS = ("experts.start_ns", "experts.unit_gb_per_s")
ROUNDS, STEP = 3, 0.03

if __name__ == "__main__":
    rows = reference_table("experts.csv").query("use == 'fit'")

    def errors(logs: np.ndarray) -> np.ndarray:
        keys = dict(zip(KEYS, np.exp(logs).tolist(), strict=True))
        points = [exchange_point(row, keys) for row in rows.itertuples()]
        return np.log([point.ours / point.reference for point in points])

    experts = load_machine("h100").experts
    logs = np.log([experts.start_ns, experts.unit_gb_per_s])
    now = errors(logs)
    slopes = np.transpose([(errors(logs - STEP * way) - now) / -STEP for way in np.eye(len(KEYS))])
    for _ in range(ROUNDS):
        logs -= np.linalg.lstsq(slopes, now, rcond=None)[0]
        now = errors(logs)
        print(
            *(f"{key} = {value:.5g}," for key, value in zip(KEYS, np.exp(logs), strict=True)),
            end="",
        )
        print(" errors", *(f"{error:+.1%}" for error in np.expm1(now)))
