"""Which machine a profile was recorded on."""

import re

from archmodel.errors import InputError, warn
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine, preset_names
from archmodel.trace.profile import Device
from archmodel.units import format_size

_MEMORY_TOLERANCE = 0.15  # a driver reports less than the stacks hold


def preset_of(device: Device) -> str | None:
    words = re.findall(r"[a-z0-9]+", device.name.lower())
    return next((name for name in preset_names() if name in words), None)


def own_preset(device: Device, path: PathLike) -> str:
    """The preset of the profile's GPU, with a warning if that is another variant of it."""
    if not (preset := preset_of(device)):
        cause = f"there is no preset for {device.name[:60]!r}" if device.name else "it names no GPU"
        raise InputError(f"{path}: {cause}; give --config with one of {', '.join(preset_names())}")
    machine = load_machine(preset)
    units, memory_bytes = machine.compute.units, machine.dram.capacity_bytes
    other_memory = abs((device.memory_bytes or memory_bytes) / memory_bytes - 1) > _MEMORY_TOLERANCE
    if other_memory or device.units not in (0, units):
        warn(
            f"{path}: its {device.name} has {device.units} compute units and "
            f"{format_size(device.memory_bytes)}, and the preset {preset} has {units} and "
            f"{format_size(memory_bytes)}; for that variant's own rates, give --config"
        )
    return preset


def runs_the_same_kernels(device: Device, machine: Machine) -> bool:
    """Whether the machine is the profile's GPU, or a change of it. H100 and H200 share a die."""
    return machine.name == preset_of(device) or machine.compute.units == device.units
