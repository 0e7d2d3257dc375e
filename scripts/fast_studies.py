"""Measure what docs/reference/scale.md reports.

Name any of `errors`, `tuning`, `times` and `tune_everything`; all run by default. Times are CPU
seconds, so they hold on a busy computer too.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

import archmodel
from archmodel.plan.scale import scaling
from archmodel.schemes import build_plan, select_schemes
from archmodel.studies.runner import Request, Runner
from archmodel.studies.simulate import result_of
from archmodel.studies.tuning.spaces import knobs_of
from archmodel.units import parse_shape
from archmodel.workloads.gemm.kernel import gemm_trace

# The machine, one GPU's GEMM, the GPUs, the collective and the scheme.
GEMMS = """
t3-paper 8192x4256x2128 8 all-reduce serial
t3-paper 8192x4256x2128 8 all-reduce t3
t3-paper 8192x4256x2128 8 reduce-scatter t3-mca
t3-paper 8192x3072x1536 8 reduce-scatter t3-adaptive
t3-paper 4096x2048x1024 8 reduce-scatter t3[cache.size=4MiB;link.gb_per_s=300]
t3-paper 8192x3072x1536 8 all-reduce chunked
t3-paper 8192x1536x3072 8 all-gather fused
t3-paper 8192x3072x1536 8 all-reduce cu-split
t3-paper 32x16384x8192 8 all-reduce serial
h100 4096x8192x3584 8 all-reduce serial
h100 4096x8192x3584 8 reduce-scatter t3
h100 4096x8192x3584 8 reduce-scatter async-tp
h100 4096x7168x8192 8 all-gather fused
h100 8192x8192x1024 8 all-reduce in-switch
h100 8192x8192x1024 8 all-reduce chunked
h100 8192x8192x1024 8 all-to-all copy-engine
h200 4096x8192x3584 8 all-reduce cu-split
b200 8192x8192x3584 8 reduce-scatter t3-mca
a100 4096x6144x3072 4 all-reduce serial
a100 4096x6144x3072 4 reduce-scatter fused
a100 4096x3072x6144 4 all-gather async-tp
v100 4096x4096x2048 8 all-reduce copy-engine
mi210 4096x4096x1024 4 all-reduce serial
mi300x 4096x8192x1024 8 reduce-scatter t3
mi300x 4096x8192x1024 8 all-reduce chunked
ascend-910b 4096x8192x2048 8 all-reduce mc2
"""
LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "num_hidden_layers": 80,
    "vocab_size": 128256,
}
# Mixtral's layout at a quarter of its feed-forward size, since all its GPUs are simulated.
MIXTURE = LLAMA_70B | {"model_type": "mixtral", "hidden_size": 4096, "intermediate_size": 3584}
MIXTURE |= {"num_attention_heads": 32, "num_hidden_layers": 32, "vocab_size": 32000}
MIXTURE |= {"num_local_experts": 8, "num_experts_per_tok": 2}
DECODE = {"gpus": 8, "workloads": "decode", "context": 2048}
EXPERTS = {"gpus": 4, "workloads": "prompt", "tokens": 512, "expert_parallel": True}
MODELS: list[tuple[str, dict[str, Any], str, str, dict[str, Any]]] = [
    ("Llama-70B, decode of 1", LLAMA_70B, "h100", "serial", DECODE | {"batch": 1}),
    ("Llama-70B, decode of 64", LLAMA_70B, "h100", "t3", DECODE | {"batch": 64}),
    ("Llama-70B, decode of 16", LLAMA_70B, "a100", "serial", DECODE | {"batch": 16}),
    ("Llama-70B, decode of 32", LLAMA_70B, "mi300x", "serial", DECODE | {"batch": 32}),
    ("experts, prompt", MIXTURE, "h100", "serial", EXPERTS),
    ("experts, prompt, zipf:1", MIXTURE, "h100", "t3", EXPERTS | {"routing": "zipf:1"}),
    (
        "experts, decode of 32",
        MIXTURE,
        "h100",
        "chunked",
        DECODE | {"batch": 32, "gpus": 4, "expert_parallel": True},
    ),
]
# As GEMMS, small enough to try everything. Keys in brackets stay, which keeps the grid in reach.
SMALL = """
t3-paper 2048x512x512 4 reduce-scatter t3-mca
t3-paper 2048x512x512 4 all-reduce chunked[collective.algorithm=ring]
t3-paper 4096x512x512 2 reduce-scatter cu-split
a100 2048x1024x512 4 all-gather copy-engine[collective.algorithm=direct;blas.group_rows=[8]]
h100 2048x1024x1024 4 reduce-scatter fused[collective.algorithm=direct;blas.group_rows=[8]]
"""
Study = Callable[[int | str], pd.DataFrame]  # from a scale to a summary


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    began = time.process_time()
    return work(*arguments, **keywords), time.process_time() - began


def request_of(line: str) -> Request:
    config, shape, gpus, collective, scheme = line.split()
    machine = archmodel.load_machine(config)
    trace = gemm_trace(*parse_shape(shape), gpus=int(gpus), machine=machine)
    return Request(trace, machine, select_schemes(scheme)[0], collective)


def run_gemm(request: Request, scale: Any) -> pd.DataFrame:
    with scaling(scale):
        return result_of(Runner(jobs=1).run({"run": request}).runs, {}).summary


def run_model(model: dict[str, Any], scale: int | str, **options: Any) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.json")).write_text(json.dumps(model))
        result = archmodel.model(path, scale=scale, jobs=1, **options)
    return result.summary.assign(scale=result.provenance["scale"])


def studies() -> Iterator[tuple[str, Study]]:
    for line in GEMMS.strip().splitlines():
        yield line, partial(run_gemm, request_of(line))
    for name, model, config, scheme, options in MODELS:
        run = partial(run_model, model, config=config, schemes=[scheme], **options)
        yield f"{config} {name} {scheme}", run


def errors() -> None:
    rows = []
    for name, study in studies():
        # The exact run comes last, so that it gains from anything that is cached.
        found = {scale: timed(study, scale) for scale in (8, "auto", 1)}
        (exact, exact_seconds), row = found.pop(1), {"run": name}
        for scale, (summary, seconds) in found.items():
            ratios = summary[["time_us", "dram_requests"]] / exact[["time_us", "dram_requests"]]
            row |= {
                f"S {scale}": summary.get("scale", [1])[0],
                f"faster {scale}": exact_seconds / seconds,
                f"time % {scale}": 100 * (ratios["time_us"][0] - 1),
                f"traffic % {scale}": 100 * (ratios["dram_requests"][0] - 1),
            }
        rows.append(row | {"exact seconds": exact_seconds})
        print(name, file=sys.stderr)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.1f}".format))
    for scale in (8, "auto"):
        time_error, traffic_error = (table[f"{of} % {scale}"].abs() for of in ("time", "traffic"))
        print(
            f"--scale {scale}: {statistics.geometric_mean(table[f'faster {scale}']):.2f} times "
            f"faster over {len(table)} runs; time errs by {time_error.mean():.2f}% (at most "
            f"{time_error.max():.1f}%), traffic by {traffic_error.mean():.2f}% (at most "
            f"{traffic_error.max():.1f}%)"
        )


def tuning() -> None:
    for line in SMALL.strip().splitlines():
        request = request_of(line)
        job = {"config": request.machine, "collective": request.collective}
        tuned = archmodel.replay(request.trace, **job, schemes=request.variant, tune=True)
        times_us = []
        for values in product(*knobs_of([request])):
            variant = request.variant
            for key, value in sum(values, ()):
                variant = variant.with_key(key, value)
            try:
                each = Request(request.trace, request.machine, variant, request.collective)
                times_us.append(Runner().run({"run": each}).runs["run"].outcome.time_us)
            except archmodel.InputError:
                continue
        print(
            f"{line}: the best of {len(times_us)} takes {min(times_us):.2f} us, and the worst "
            f"{max(times_us):.2f}; the winner, of {len(tuned.tuning)} estimates, is "
            f"{tuned.summary['time_us'][0] / min(times_us) - 1:+.1%} from the best"
        )


def command_seconds(*arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "archmodel", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def times() -> None:
    small = [command_seconds("replay", "--gemm", "512x512x512", "--gpus", "4") for _ in range(5)]
    print(f"a small run: {statistics.median(small):.2f} s, the median of five")
    for gpus, scheme in product((64, 256), ("serial", "t3")):
        _, seconds = timed(
            build_plan,
            scheme,
            gemm_trace(32768, 1024, 256, gpus=gpus),
            archmodel.Machine(),
            "all-reduce",
        )
        print(f"planning {scheme} on {gpus} mirrored GPUs: {seconds:.2f} s")
    prompt = {"gpus": 8, "config": "h100", "workloads": "prompt", "tokens": 8192}
    _, seconds = timed(run_model, LLAMA_70B, "auto", **prompt)
    print(f"Llama-70B's prompt, three schemes, --scale auto: {seconds:.1f} s")


def tune_everything() -> None:
    job = {"gemm": "8192x8192x3584", "gpus": 8, "config": "h100", "schemes": "all"}
    result, seconds = timed(archmodel.replay, **job, tune=True)
    print(result.summary[["time_us", "speedup", "tuned"]].to_string(index=False))
    print(result.tuning.groupby("scheme")[["estimate_us", "time_us"]].agg(["first", "count"]))
    print(f"tuning every scheme for Llama-70B's FC-2: {seconds:.0f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (errors, tuning, times, tune_everything)}
    archmodel.replay(gemm="256x256x256")  # loads the engine, before any clock starts
    for name in sys.argv[1:] or parts:
        parts[name]()
