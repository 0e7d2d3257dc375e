"""Time DRAMsim3 and Ramulator 2.1 on a list of requests, configured as one of our machines."""

import configparser
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from archmodel.machine.dram import Dram

# Each timing's name here, in DRAMsim3 and in Ramulator.
TIMINGS = [
    ("cl", "CL", "nCL"),
    ("cwl", "CWL", "nCWL"),
    ("rcd_rd", "tRCDRD", "nRCDRD"),
    ("rcd_wr", "tRCDWR", "nRCDWR"),
    ("rp", "tRP", "nRP"),
    ("ras", "tRAS", "nRAS"),
    ("rtp", "tRTP", "nRTPL"),
    ("wr", "tWR", "nWR"),
    ("ccd_s", "tCCD_S", "nCCDS"),
    ("ccd_l", "tCCD_L", "nCCDL"),
    ("rrd_s", "tRRD_S", "nRRDS"),
    ("rrd_l", "tRRD_L", "nRRDL"),
    ("faw", "tFAW", "nFAW"),
    ("wtr_s", "tWTR_S", "nWTRS"),
    ("wtr_l", "tWTR_L", "nWTRL"),
    ("rfc", "tRFC", "nRFC"),
    ("refi", "tREFI", "nREFI"),
]


def _lines(requests: NDArray[np.void], read: str, write: str) -> str:
    pairs = requests[["op", "address"]].tolist()
    return "".join((write if op else read).format(address) + "\n" for op, address in pairs)


def _dramsim3_ini(dram: Dram, path: Path) -> None:
    bus_bits = 8 * dram.burst_bytes // (2 * dram.burst_cycles)
    ini = configparser.ConfigParser()
    ini["dram_structure"] = {
        "protocol": "HBM",
        "bankgroups": dram.bank_groups,
        "banks_per_group": dram.banks_per_group,
        "rows": dram.rows,
        "columns": 4 * dram.row_bytes // bus_bits,  # it doubles them for HBM
        "device_width": bus_bits,
        "BL": 2 * dram.burst_cycles,
    }
    ini["timing"] = {theirs: getattr(dram.timing, ours) for ours, theirs, _ in TIMINGS}
    ini["timing"].update(tCK=str(1000 / dram.clock_mhz), tRTRS=str(dram.timing.turnaround))
    ini["system"] = {
        "channels": dram.channels,
        "channel_size": dram.capacity_bytes // dram.channels >> 20,
        "bus_width": bus_bits,
        "address_mapping": "rorababgcoch",
        "queue_structure": "PER_BANK",
        "row_buf_policy": "OPEN_PAGE",
        "cmd_queue_size": 8,
        "trans_queue_size": 32,
    }
    ini["other"] = {"epoch_period": 1 << 30, "output_level": 0}
    with path.open("w") as file:
        ini.write(file)


def _cpu_seconds(*command: object) -> float:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed")
    return usage.ru_utime + usage.ru_stime


def dramsim3(binary: Path, dram: Dram, requests: NDArray[np.void], cycles: int, at: Path) -> float:
    """Requests a CPU second, without its start-up. It stops after `cycles`, whatever is left."""
    _dramsim3_ini(dram, at / "dram.ini")
    (at / "trace").write_text(_lines(requests, "{:#x} READ 0", "{:#x} WRITE 0"))
    command = (binary, at / "dram.ini", "-t", at / "trace", "-o", at, "-c")
    start_up = _cpu_seconds(*command, 1)
    seconds = _cpu_seconds(*command, max(cycles, len(requests))) - start_up  # it takes one a cycle
    channels = json.loads((at / "dramsim3.json").read_text()).values()
    return sum(stats["num_reads_done"] + stats["num_writes_done"] for stats in channels) / seconds


_RAMULATOR_RUN = """
import json, sys, time
import ramulator as r

trace, channels, spec = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
controllers = [
    r.controller.HBM12(
        dram=r.dram.HBM1(org_preset="HBM1_4Gb", timing_preset="HBM1_2Gbps", **spec),
        scheduler=r.scheduler.FRFCFS(),
        refresh_manager=r.refresh_manager.AllBank(),
        row_policy=r.row_policy.Open(),
        addr_mapper=r.addr_mapper.RoBaRaCoCh(),
    )
    for _ in range(channels)
]
memory = r.memory_system.GenericDRAM(
    clock_ratio=1, controllers=controllers, channel_mapper=r.channel_mapper.CacheLineInterleave()
)
simulation = r.Simulation(r.frontend.LoadStoreTrace(clock_ratio=channels, path=trace), memory)
began = time.process_time()
simulation.run()
print(time.process_time() - began)
"""


def ramulator(
    folder: Path, dram: Dram, requests: NDArray[np.void], _cycles: int, at: Path
) -> float:
    """Requests a CPU second, without start-up and parsing. `folder` holds its Python package."""
    (at / "trace").write_text(_lines(requests, "LD {:#x}", "ST {:#x}"))
    spec = {theirs: getattr(dram.timing, ours) for ours, _, theirs in TIMINGS}
    spec |= {"nBL": dram.burst_cycles, "bank": dram.banks_per_group}
    spec["column"] = 2 * dram.row_bytes // dram.burst_bytes
    arguments = [str(at / "trace"), str(dram.channels), json.dumps(spec)]
    printed = subprocess.check_output(
        [sys.executable, "-c", _RAMULATOR_RUN, *arguments], cwd=folder, stderr=subprocess.STDOUT
    )
    return len(requests) / float(printed.split()[-1])
