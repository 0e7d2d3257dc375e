"""The `[energy]` section: what a command or a byte costs. The defaults are HBM2's."""

from pydantic import Field

from archmodel.machine.section import Section

_MOST = 1e6


class Energy(Section):
    dram_activate_pj_per_kib: float = Field(948, ge=0, le=_MOST)
    """An activate with its precharge, for each KiB of the row."""
    dram_read_pj_per_bit: float = Field(4.82, ge=0, le=_MOST)
    """A read of random data, from the open row to the pins."""
    dram_write_pj_per_bit: float = Field(3.16, ge=0, le=_MOST)
    """A write of random data, from the pins to the open row."""
    dram_update_ratio: float = Field(1.13, ge=0, le=_MOST)
    """An op-and-store's energy over a write's. It is derived; nobody has measured one."""
    dram_refresh_nj: float = Field(21.9, ge=0, le=_MOST)
    """A refresh of all banks of a channel. A refresh of one bank costs its share."""
    dram_background_mw_per_gb_per_s: float = Field(1.55, ge=0, le=_MOST)
    """Standby power, for each GB/s of peak bandwidth."""
    cache_pj_per_bit: float = Field(0.3, ge=0, le=_MOST)
    """A read or a write of the cache's array, without the wires to it (AttAcc's figure)."""
    link_pj_per_bit: float = Field(5.5, ge=0, le=_MOST)
    """Crossing one link (assumed: a SerDes of 112 Gb/s). A path through a switch crosses two."""
