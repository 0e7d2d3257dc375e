"""What each config key needs before it can have an effect, and what a run provides."""

from collections.abc import Container, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from archmodel.io.scripts import is_script
from archmodel.machine import Machine, usage
from archmodel.machine.keys import policies_of
from archmodel.machine.schemes import SchemeSections
from archmodel.plan import Plan
from archmodel.plan.tables import EVERY_GPU, LOCAL, Op, UnitKind

SIMULATED = "simulated"
_BUILT_IN = "a built-in collective on compute units"


class Need(NamedTuple):
    keys: str  # patterns, with spaces between them
    word: str  # or several that will do, with | between them
    what: str  # it ends the sentence "KEY has no effect without ..."


# Keys that another key switches on.
SWITCHES = (
    Need("uneven.slow_gpu_speed", "slow gpu", "uneven.slow_gpu"),
    Need("uneven.slow_link_speed", "slow link", "uneven.slow_link"),
    Need("uneven.late_start_us", "late gpu", "uneven.late_gpu"),
    Need("nodes.gb_per_s nodes.*_ns nodes.*_bytes", "nodes", "nodes.gpus_per_node"),
    Need("link.*packet_bytes", "link headers", "link.header_bytes or link.request_bytes"),
    Need("nodes.packet_bytes", "card headers", "nodes.header_bytes"),
    Need("switch.reduce_gb_per_s switch.start_ns", "switch", "switch.reduces"),
    Need("dram.timing.refi energy.dram_refresh_nj", "refresh", "dram.refresh"),
    Need("dram.timing.rfc", "all-bank", "dram.refresh = 'all-bank'"),
    Need("dram.timing.rfc_pb dram.timing.rrefd", "per-bank", "dram.refresh = 'per-bank'"),
    Need("cache.private_slice*", "private caches", "cache.private_size"),
    Need("cache.fabric_*", "fabric", "cache.partitions or cache.private_size"),
    Need("cache.interleave_units compute.deals_to_partitions", "partitions", "cache.partitions"),
    Need("host.runs_ahead", "host calls", "host.call_ns"),
    Need("collective.tuner.[!r]*", "tuner", "collective.tuner.ring_gb_per_s"),
    Need("collective.multimem.*", "multimem", "collective.library = 'multimem'"),
    Need("collective.in_switch.*", "nccl", "collective.library = 'nccl'"),
    Need("experts.epilogue_*", "software scales", "experts.scales_in_software"),
    Need("t3.clear_output", "adding stores", "t3.op_and_store"),
    Need("mc2.short_tile mc2.contention", "mc2 rule", "mc2.tiles = 'none'"),
    Need("dram.timing.ccd_r", "stack ids", "more bank groups than dram.groups_per_stack_id"),
    Need("arbiter.auto_thresholds", "auto threshold", "arbiter.threshold = 'auto'"),
)
# Keys for a part that a run may not use.
PARTS = (
    Need("dram.timing.* dram.refresh energy.* host.* uneven.*", SIMULATED, "a simulation"),
    Need("compute.* cache.* host.* uneven.* energy.cache_*", "kernels", "kernels to run"),
    Need("compute.vector_ops_per_cycle", "vector", "a kernel with vector arithmetic"),
    Need("attention.[!d]*", "attention", "a model's fused attention over a prompt"),
    Need("attention.decode_*", "decode", "--workload decode"),
    Need("experts.[!se]* experts.start_ns", "experts", "--expert-parallel"),
    Need("experts.scales_in_software experts.epilogue_*", "grouped gemm", "a model with experts"),
    Need("blas.*", "blas", "a GEMM whose tile the library chooses"),
    *(Need(f"compute.{t}_rate", t, f"a kernel in {t}") for t in ("fp32", "fp8", "fp4")),
    Need(
        "link.* switch.* nodes.* uneven.slow_link* arbiter.* collective.* energy.link_*",
        "links",
        "traffic between GPUs",
    ),
    Need("host.signal_ns", "signals", "a copy that other work waits for"),
    Need("host.barrier_ns", "barriers", "a scheme that has barriers"),
    Need("link.request_bytes", "remote reads", "reads of another GPU's memory"),
    Need("nodes.*", "cards", "more GPUs than nodes.gpus_per_node"),
    Need(
        "switch.*_* collective.in_switch.* collective.multimem.*",
        "in switch",
        "a collective in the switch",
    ),
    Need("collective.algorithm", "algorithm|t3|fused", "a collective whose algorithm is left open"),
    Need("collective.channels", "library kernel|cu_split", _BUILT_IN),
    Need(
        "collective.*_up_to collective.tuner.* collective.all_to_all collective.send_receive_*",
        "library kernel",
        _BUILT_IN,
    ),
    Need("collective.fuse_all_reduce collective.direct", "library kernel", _BUILT_IN),
    Need("collective.pull collective.pass_size", "Simple", "a collective under Simple"),
    Need("collective.in_place", "collective alone", "`archmodel collective`"),
    *(
        Need(f"collective.{name.lower()}.*", name, f"a collective under {name}")
        for name in ("LL", "LL128", "Simple")
    ),
    Need("dma.engines dma.descriptors dma.window dma.gb_per_s", "copies", "a copy engine at work"),
    Need("dma.start_ns dma.adds link.dma_packet_bytes", "copies", "a copy engine at work"),
    Need("tracker.* dma.block", "t3", "a T3 scheme"),
    Need("fused.sum_kernel", "owner sums", "a GEMM whose output `fused` reduces"),
    Need("dram.timing.ccd_wl energy.dram_update_ratio", "updates", "updates in memory"),
    Need(
        "arbiter.*threshold* arbiter.starvation_ns arbiter.count_writes",
        "threshold",
        "an arbiter that has a threshold, as t3-mca does",
    ),
    Need("arbiter.adaptive_*", "adaptive", "the adaptive arbiter, as t3-adaptive has it"),
    Need("*.compiled", "own policy", "a policy of your own"),
    Need("matmul.* dram.adders", "matmul", "`archmodel matmul`"),
    *(
        Need(f"{section}.*", section, f"--scheme {section.replace('_', '-')}")
        for section in SchemeSections.model_fields
    ),
)


def unmet_need(key: str, used: Container[str], needs: tuple[Need, ...]) -> str | None:
    for need in needs:
        if not any(word in used for word in need.word.split("|")) and any(
            fnmatchcase(key, each) for each in need.keys.split()
        ):
            return need.what
    return None


def switched_on(machine: Machine) -> list[str]:
    uneven, refresh = machine.uneven, machine.dram.refresh
    switches = {
        "slow gpu": uneven.slow_gpu is not None,
        "slow link": uneven.slow_link is not None,
        "late gpu": uneven.late_gpu is not None,
        "nodes": machine.nodes.gpus_per_node,
        "link headers": machine.link.header_bytes or machine.link.request_bytes,
        "card headers": machine.nodes.header_bytes,
        "switch": machine.switch.reduces,
        "refresh": refresh != "none",
        refresh: True,
        "private caches": machine.cache.private_size,
        "fabric": machine.cache.private_size or machine.cache.partitions > 1,
        "partitions": machine.cache.partitions > 1,
        "host calls": machine.host.call_ns or machine.async_tp.dispatch_ns,
        "tuner": machine.collective.tuner.ring_gb_per_s,
        machine.collective.library: True,
        "software scales": machine.experts.scales_in_software,
        "adding stores": machine.t3.op_and_store,
        "mc2 rule": not machine.mc2.tiles,
        "stack ids": machine.dram.stack_ids > 1,
        "auto threshold": machine.arbiter.threshold == "auto",
        "own policy": any(map(is_script, policies_of(machine).values())),
    }
    return [word for word, is_on in switches.items() if is_on]


def note_requests(machine: Machine) -> None:
    usage.note(SIMULATED, "updates", *switched_on(machine))


def note_plan(plan: Plan, has_policy: bool = False) -> None:
    if usage.current():
        usage.note(SIMULATED, "kernels", *switched_on(plan.machine), *_parts_of(plan, has_policy))


def _parts_of(plan: Plan, has_policy: bool) -> Iterator[str]:
    machine = plan.machine
    policy = plan.policy if machine.arbiter.policy == "auto" else machine.arbiter.policy
    is_own = has_policy or is_script(policy)
    parts = {
        "several gpus": plan.gpus > 1,
        "own policy": is_own,
        "threshold": is_own or policy in ("threshold", "adaptive"),
        "adaptive": is_own or policy == "adaptive",
        "cards": (machine.nodes.gpus_per_node or plan.gpus) < plan.gpus,
    }
    copying = [number for number, pool in enumerate(plan.pools) if pool.kind == UnitKind.COPY]
    for part in plan.parts:
        peers = part.accesses["peer"]
        own = {
            "links": (peers != LOCAL).any(),
            "remote reads": (part.accesses["op"][peers != LOCAL] == Op.READ).any(),
            "in switch": (peers == EVERY_GPU).any(),
            "updates": (part.accesses["op"] == Op.UPDATE).any(),
            "copies": any((part.tasks["pool"] == number).any() for number in copying),
        }
        yield from (word for word, holds in (parts | own).items() if holds)
