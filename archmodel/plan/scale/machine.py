"""1/S of a memory system. Capacities and rates shrink; units, FLOPs and latencies stay."""

from typing import Any

from pydantic import ValidationError

from archmodel.errors import NotApplicableError
from archmodel.machine import Machine

RATES = ("gb_per_s", "bytes_per_cycle")  # every key that ends so shrinks
FEWEST_BATCHES = 4  # that a unit can have in flight
CLOCK_TOLERANCE = 0.07  # how far DRAM's clock may move, to make up for a rounded channel count


def shrunk(machine: Machine, scale: int) -> Machine:
    """Raises NotApplicableError if the machine has no such part."""
    values = machine.model_dump()
    for section in ("compute", "cache", "dma", "link", "switch", "nodes"):
        keys = values[section]
        keys |= {key: rate / scale for key, rate in keys.items() if rate and key.endswith(RATES)}
    _shrink_cache(values["cache"], "", machine.cache.homes, scale)
    if machine.cache.private_size:
        _shrink_cache(values["cache"], "private_", 1, scale)
    _shrink_dram(values["dram"], machine, scale)
    _shrink_buffers(values, machine, scale)
    try:
        return Machine.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise NotApplicableError(f"{key} would be out of range") from None


def _part(count: int, scale: int) -> int:
    return max(round(count / scale), 1)


def _shrink_cache(values: dict[str, Any], level: str, homes: int, scale: int) -> None:
    """`level` is how the keys of one cache begin. Each of its `homes` keeps an equal part."""
    size, slices = f"{level}size", f"{level}slices"
    set_bytes = values["ways"] * values["line_bytes"] * homes
    if values[size] < scale * set_bytes:
        raise NotApplicableError(f"cache.{size} has too few sets")
    values[size] = _part(values[size] // set_bytes, scale) * set_bytes
    kept = _part(values[slices], scale * homes) * homes
    values[f"{level}slice_bytes_per_cycle"] *= values[slices] / kept
    values[slices] = kept


def _shrink_dram(values: dict[str, Any], machine: Machine, scale: int) -> None:
    channels = machine.dram.channels
    values["channels"] = _part(channels, scale)
    speed = channels / scale / values["channels"]
    if abs(speed - 1) > CLOCK_TOLERANCE:
        raise NotApplicableError(f"{channels} DRAM channels do not divide by {scale}")
    values["clock_mhz"] *= speed


def _shrink_buffers(values: dict[str, Any], machine: Machine, scale: int) -> None:
    compute = values["compute"]
    for key in ("loads_in_flight", "stores_in_flight"):
        if compute[key] < scale:
            raise NotApplicableError(f"compute.{key} is only {compute[key]}")
        compute[key] = _part(compute[key], scale)
    # The lines of a batch share their events. At 1/S of its size a run would be a third slower.
    in_flight = _part(compute["loads_in_flight"], FEWEST_BATCHES)
    compute["batch_lines"] = min(_part(compute["batch_lines"], 2), in_flight)
    values["dma"]["window"] = _part(machine.dma.window, scale)
    if machine.link.buffer:
        values["link"]["buffer"] = _part(machine.link.buffer, scale)
