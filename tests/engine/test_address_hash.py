"""XOR masks move addresses as their parity says, and never onto each other."""

import numpy as np
import pytest
from support.audited import commands_for, requests

from archmodel import InputError, load_machine
from archmodel.plan.events import COMMAND_NAMES

# Bits 5-7 column, 8-9 channel, 10 group, 11 column, 12-13 bank, 14-15 row.
SMALL = {"channels": 4, "bank_groups": 2, "rows": 4, "row_bytes": 512, "address_hash": "xor"}
MASKS = {"xor_channel": [0x4C00, 0xA000], "xor_group": [0xC000], "xor_bank": [0x4800, 0x8000]}


def reads_of_every_burst(keys):
    machine = load_machine(overrides={"dram": SMALL | keys})
    addresses = np.arange(0, machine.dram.capacity_bytes, machine.dram.burst_bytes)
    log = commands_for(machine, requests(addresses))[1]
    return log[log["command"] == COMMAND_NAMES.index("RD")]


def test_each_bit_is_flipped_by_the_parity_under_its_mask():
    reads = reads_of_every_burst(MASKS)
    for field, shift, width in (("channel", 8, 2), ("group", 10, 1), ("bank", 12, 2)):
        expected = reads["address"] >> shift & (1 << width) - 1
        for bit, mask in enumerate(MASKS[f"xor_{field}"]):
            expected ^= (np.bitwise_count(reads["address"] & mask) & 1) << bit
        assert list(reads[field]) == list(expected)


@pytest.mark.parametrize(
    "keys", [MASKS, {"channels": 6, "xor_channel": [0x9800], "xor_bank": [1 << 16]}]
)
def test_no_two_addresses_meet(keys):
    places = reads_of_every_burst(keys)[["channel", "group", "bank", "row", "column"]]
    assert len(np.unique(places)) == len(places) == 512 * keys.get("channels", 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"xor_bank": [0x1000]}, "xor_bank: 0x1000 may use only the bits of 0xc800"),
        ({"xor_channel": [0x80]}, "xor_channel: 0x80 may use only the bits of 0xfc00"),
        ({"xor_group": [1 << 16]}, "xor_group: 0x10000 may use only"),
        ({"xor_group": [0x4000, 0x8000]}, "2 masks; a count of 2 allows 1"),
        ({"channels": 3, "xor_channel": [0x4000]}, "a count of 3 allows 0"),
        ({"address_hash": "rotate", "xor_bank": [0x4000]}, "needs dram.address_hash = 'xor'"),
    ],
)
def test_masks_that_cannot_work_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_machine(overrides={"dram": SMALL | keys})
