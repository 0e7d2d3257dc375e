"""What a run cost in energy: the commands and bytes that it counted, each at its price."""

from statistics import fmean

from archmodel.machine import Machine
from archmodel.plan.outcome import GpuOutcome, Outcome

DRAM = "dram"  # the names of its components start so
LEFT_OUT = "energy is for one GPU's memory system, with the compute units left out"
_BITS = 8
_PJ_PER_NJ = 1e3
_PJ_PER_UJ = 1e6


def energy_uj(machine: Machine, outcome: Outcome, gpu: GpuOutcome) -> dict[str, float]:
    """One GPU's energy by component. Energy adds up, so a study may sum it over runs."""
    picojoules = _dram_pj(machine, gpu, outcome.time_us)
    if gpu.units["idle_us"].size:  # a request trace runs on the DRAM alone
        link_bytes = float(gpu.links["wire_bytes"].sum()) + gpu.switched_bytes
        picojoules["cache"] = _BITS * gpu.cache["array_bytes"] * machine.energy.cache_pj_per_bit
        picojoules["links"] = _BITS * link_bytes * machine.energy.link_pj_per_bit
    return {name: float(energy) / _PJ_PER_UJ for name, energy in picojoules.items()}


def total_uj(machine: Machine, outcome: Outcome) -> float:
    """Of one GPU, as the mean over those that were simulated."""
    return fmean(sum(energy_uj(machine, outcome, gpu).values()) for gpu in outcome.gpus)


def _dram_pj(machine: Machine, gpu: GpuOutcome, time_us: float) -> dict[str, float]:
    price, dram = machine.energy, machine.dram
    read_bits, write_bits, update_bits = _BITS * gpu.dram_bytes.sum(axis=0).astype(float)
    activated_kib = float(gpu.channels["activates"].sum()) * dram.row_bytes / 1024
    refreshes = float(gpu.channels["refreshes"].sum())
    if dram.refresh == "per-bank":
        refreshes /= dram.banks
    background_mw = price.dram_background_mw_per_gb_per_s * dram.peak_gb_per_s
    return {
        "dram_activate": activated_kib * price.dram_activate_pj_per_kib,
        "dram_read": read_bits * price.dram_read_pj_per_bit,
        "dram_write": write_bits * price.dram_write_pj_per_bit,
        "dram_update": update_bits * price.dram_write_pj_per_bit * price.dram_update_ratio,
        "dram_refresh": refreshes * price.dram_refresh_nj * _PJ_PER_NJ,
        "dram_background": background_mw * time_us * _PJ_PER_NJ,
    }
