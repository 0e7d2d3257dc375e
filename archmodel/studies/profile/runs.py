"""Simulate a profile's calls alone, and its GEMMs together with their collectives."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from archmodel import limits
from archmodel.errors import InputError, place
from archmodel.machine import Machine, load_machine
from archmodel.machine.collective import MULTIMEM
from archmodel.results.tables import Run
from archmodel.schemes import Variant
from archmodel.studies.collective import STANDARD, Case, plan_alone
from archmodel.studies.runner import Batch, Request, Runner
from archmodel.studies.simulate import RunOptions, one_bar, progress_of, run_plans
from archmodel.trace.gemm import DTYPE_BITS, shape_text
from archmodel.trace.model import NO_COLLECTIVE, Trace
from archmodel.trace.options import KernelOptions
from archmodel.trace.profile.kernel_names import layouts_of, tiling_of
from archmodel.trace.profile.operators import GEMM, UNKNOWN, Call
from archmodel.workloads.gemm.kernel import gemm_trace

Pair = tuple[int, int]  # a GEMM's number among the calls, and its collective's


class Tile(NamedTuple):
    tile: str = ""
    tile_from: str = ""  # `name` for the profiled kernel's, or `library`


def why_not_modelled(call: Call) -> str:
    """Empty if it is."""
    if call.kind == UNKNOWN:
        return "its operator was not recorded"
    if call.kind != GEMM and call.kind not in STANDARD:
        return f"a {call.kind} is not modelled"
    if not (call.m * call.n * call.k * call.batch or call.input_bytes):
        return "it has no size"
    if call.kind == GEMM:
        return "" if call.dtype in DTYPE_BITS else f"the type {call.dtype} is not modelled"
    if call.gpus < 2:
        return "its group has one GPU" if call.gpus else "its group is not known; give --gpus"
    most = limits.GPUS.most
    return f"its group has over {most} GPUs" if call.gpus > most else ""


class Bench:
    """Runs on one machine. Equal calls, and equal variants, share a run."""

    def __init__(
        self, calls: Sequence[Call], machine: Machine, same_kernels: bool, options: RunOptions
    ) -> None:
        self.calls, self.machine, self.same_kernels = calls, machine, same_kernels
        self.modelled = {i: call for i, call in enumerate(calls) if not why_not_modelled(call)}
        self.options, self.runner = options, Runner(**options)
        self.tiles: dict[int, Tile] = {}  # of each GEMM, as it first ran
        self._collectives: dict[tuple[Case, Machine], Run] = {}

    def alone(self, variant: Variant) -> dict[int, Run]:
        """A run for each call that is modelled, on the variant's machine."""
        machine, serial = variant.machine(self.machine), variant.as_serial()
        gemms = {
            number: Request(self._as_profiled(number, machine), self.machine, serial, NO_COLLECTIVE)
            for number, call in self.modelled.items()
            if call.kind == GEMM
        }
        return self.runner.run(gemms, bar="GEMMs").runs | self.collectives_on(machine)

    def together(self, pairs: Iterable[Pair], variant: Variant) -> Batch[Pair]:
        """The library chooses these kernels, since a scheme needs tiles that fit its chunks."""
        requests = {}
        for pair in pairs:
            gemm, collective = (self.calls[number] for number in pair)
            machine = _for_group(collective, self.machine)
            trace = _trace(gemm, variant.machine(machine), {}, collective.gpus)
            optional = replace(variant, required=False)
            requests[pair] = Request(trace, machine, optional, collective.kind)
        return self.runner.run(requests, bar=variant.label)

    def _as_profiled(self, number: int, machine: Machine) -> Trace:
        call = self.calls[number]
        named = _as_named(call, machine) if self.same_kernels else None
        trace = named or _trace(call, machine, {})
        gemm = trace.kernels[0].gemm
        assert gemm
        self.tiles.setdefault(number, Tile(shape_text(gemm.tile), "name" if named else "library"))
        return trace

    def collectives_on(self, machine: Machine) -> dict[int, Run]:
        keys = {}
        for number, call in self.modelled.items():
            if call.kind != GEMM:
                own = _for_group(call, machine)
                keys[number] = Case(call.kind, call.gpus, call.buffer_bytes).settled(own), own
        new = {
            f"{key[0].name} of {key[0].size_bytes:,} bytes ({index})": key
            for index, key in enumerate(dict.fromkeys(keys.values()))
            if key not in self._collectives
        }
        plans = {}
        for label, (case, own) in new.items():
            with place(f"{case.name} on {case.gpus} GPUs"):
                plans[label] = plan_alone(own, case)
        if plans:
            options = self.options.copy()
            options["progress"] = one_bar(progress_of(options), "collectives", len(plans))
            self._collectives |= {new[k]: run for k, run in run_plans(plans, **options).items()}
        return {number: self._collectives[key] for number, key in keys.items()}


def _as_named(call: Call, machine: Machine) -> Trace | None:
    """None if the kernel's name tells no tile, or one that does not fit this machine."""
    if tiling := tiling_of(call):
        # Two units that share a tile each hold half of an operand, and so more stages than ours.
        for stages in range(tiling["stages"], 0, -1) if tiling["stages"] else [None]:
            with suppress(InputError):
                return _trace(call, machine, tiling | {"stages": stages})
    return None


def _trace(call: Call, machine: Machine, tiling: Mapping[str, Any], gpus: int = 1) -> Trace:
    problem: dict[str, Any] = {
        "dtype": call.dtype,
        "out_dtype": call.out_dtype,
        "batch": call.batch,
    }
    with place(f"the GEMM {call.m}x{call.n}x{call.k}"):
        kernel = KernelOptions(**problem, **layouts_of(call), **tiling, reads_c=call.reads_c)
        return gemm_trace(call.m, call.n, call.k, gpus=gpus, kernel=kernel, machine=machine)


def _for_group(call: Call, machine: Machine) -> Machine:
    """With the library that ran the collective, and with the nodes as its group sees them."""
    changes: dict[str, Any] = {}
    if (per_node := machine.nodes.gpus_per_node) and call.ranks:
        nodes = len({rank // per_node for rank in call.ranks})
        changes["nodes.gpus_per_node"] = -(-call.gpus // nodes)
    if MULTIMEM in call.kernel and machine.switch.reduces:
        changes["collective.library"] = MULTIMEM
    return load_machine(machine, changes) if changes else machine
