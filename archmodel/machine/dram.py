"""The `[dram]` section: geometry, timing and the controller's queues."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from archmodel.machine.dram_timing import Timing, on_clock
from archmodel.machine.section import Section, is_power_of_two

MAX_BANKS = 64  # a channel's banks are the bits of one word
_MAX_REQUEST_BURSTS = 8
_Masks = tuple[Annotated[int, Field(ge=0, lt=1 << 62)], ...]


class AddressField(NamedTuple):
    name: str
    size: int


class Dram(Section):
    channels: int = Field(32, ge=1, le=1024)
    """Independent data buses, so pseudo-channels where there are any."""
    clock_mhz: float = Field(1000, ge=1, le=100_000)
    """Command clock."""
    burst_bytes: int = Field(32, ge=8, le=1024)
    """Bytes that one column command moves."""
    burst_cycles: int = Field(1, ge=1, le=1024)
    """Cycles for which a burst holds the data bus."""
    shared_buses: bool = False
    """Whether channels 0 and 1, 2 and 3 and so on take turns on one row and one column command
    bus, as pseudo-channels do."""
    bank_groups: int = Field(4, ge=1)
    """Bank groups in a channel, over all stack ids."""
    groups_per_stack_id: int = Field(4, ge=1)
    """So many neighbouring bank groups share a stack id: a set of dies in the stack."""
    banks_per_group: int = Field(4, ge=1)
    """Banks in a group."""
    rows: int = Field(32768, ge=1, le=1 << 30)
    """Rows in a bank."""
    row_bytes: int = Field(2048, ge=8, le=1 << 20)
    """Bytes in a row."""
    refresh: Literal["all-bank", "per-bank", "none"] = "none"
    """Refresh mode."""
    address_map: str = "row:bank:column:group:channel:column/8"
    """Fields from high to low, above the burst's bytes. `column/8` is the lowest 8 columns."""
    address_hash: Literal["rotate", "xor", "none"] = "rotate"
    """`rotate` turns the channel and the bank by a hash of the address above them; `xor` flips
    their bits by the three keys below."""
    xor_channel: _Masks = ()
    """A mask for each bit of the channel, from the lowest. The address bits under it are XORed
    into that bit."""
    xor_group: _Masks = ()
    """The same for the bank group."""
    xor_bank: _Masks = ()
    """The same for the bank within its group."""
    scheduler: str = "fr-fcfs"
    """Which request goes next: `fr-fcfs`, `fcfs` or FILE.py."""
    page_policy: str = "open"
    """When a row closes: `open`, `closed` or FILE.py."""
    compiled: bool = True
    """Whether your own scheduler and page policy are compiled; if not, they run as plain Python."""
    queue_entries: int = Field(64, ge=1, le=4096)
    """Bursts that a channel's bank queues hold together."""
    write_high: int = Field(26, ge=1)
    """Queued writes that start a drain."""
    write_low: int = Field(6, ge=0)
    """Queued writes at which a drain ends, if reads wait."""
    age_cap: int = Field(128, ge=1)
    """Bursts that may pass a bank's oldest request, or drain while reads wait."""
    adders: bool = False
    """Whether near-bank op-and-store is there for every scheme; the T3 schemes bring their own."""
    timing: Timing = Timing()

    @property
    def banks(self) -> int:
        return self.bank_groups * self.banks_per_group

    @property
    def stack_ids(self) -> int:
        return -(-self.bank_groups // self.groups_per_stack_id)

    @property
    def capacity_bytes(self) -> int:
        return self.channels * self.banks * self.rows * self.row_bytes

    @property
    def peak_gb_per_s(self) -> float:
        return self.channels * self.burst_bytes / self.burst_cycles * self.clock_mhz / 1000

    def address_fields(self) -> list[AddressField]:
        """The address map from the lowest field up. A split column appears twice."""
        sizes = {
            "row": self.rows,
            "bank": self.banks_per_group,
            "group": self.bank_groups,
            "column": self.row_bytes // self.burst_bytes,
            "channel": self.channels,
        }
        names = [name.strip().lower() for name in self.address_map.split(":")]
        fields = []
        name, slash, count = names[-1].partition("/")
        if slash and name == "column":
            low = int(count) if count.isdecimal() else 0
            if not is_power_of_two(low):
                raise ValueError(f"address_map: {names[-1]!r} needs a power of two after the /")
            fields.append(AddressField("column", min(low, sizes["column"])))
            sizes["column"] //= fields[0].size
            names.pop()
        if sorted(names) != sorted(sizes):
            raise ValueError(
                f"address_map must name each of {', '.join(sizes)} once, and may end in column/N"
            )
        return fields + [AddressField(name, sizes[name]) for name in reversed(names)]

    @field_validator("timing", mode="before")
    @classmethod
    def _count_cycles(cls, timing: Any, info: ValidationInfo) -> Any:
        if not isinstance(timing, Mapping | Timing):
            return timing
        clock_mhz = info.data.get("clock_mhz", 1000)  # absent if it is wrong itself
        return {name: on_clock(name, value, clock_mhz) for name, value in dict(timing).items()}

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        for name in ("burst_bytes", "row_bytes", "groups_per_stack_id", "banks_per_group"):
            if not is_power_of_two(getattr(self, name)):
                raise ValueError(f"{name} must be a power of two, not {getattr(self, name)}")
        if self.row_bytes < self.burst_bytes:
            raise ValueError("row_bytes must be at least burst_bytes")
        if self.banks > MAX_BANKS:
            raise ValueError(f"{self.banks} banks in a channel; the limit is {MAX_BANKS}")
        if self.address_fields()[-1].name != "row" and not is_power_of_two(self.rows):
            raise ValueError("rows must be a power of two unless address_map starts with row")
        if not is_power_of_two(self.bank_groups):
            if self.bank_groups % self.groups_per_stack_id:
                raise ValueError(
                    "bank_groups must be a power of two or a multiple of groups_per_stack_id, "
                    f"not {self.bank_groups}"
                )
            if self.address_hash == "xor":
                raise ValueError("address_hash 'xor' needs a power of two of bank_groups")
        if self.shared_buses and (self.channels % 2 or self.burst_cycles < 2):
            raise ValueError(
                "shared_buses needs an even number of channels, and burst_cycles of 2 or more"
            )
        if self.write_low >= self.write_high:
            raise ValueError("write_low must be below write_high")
        return self

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        """A field takes only bits that no mask flips after it, so no two addresses meet."""
        bits, shift = defaultdict[str, int](int), self.burst_bytes.bit_length() - 1
        for name, size in self.address_fields():
            width = (size - 1).bit_length()
            bits[name] |= (1 << width) - 1 << shift
            shift += width
        free = bits["row"] | bits["column"] & -(_MAX_REQUEST_BURSTS * self.burst_bytes)
        for key, count, allowed in (
            ("xor_channel", self.channels, free | bits["group"] | bits["bank"]),
            ("xor_group", self.bank_groups, free),
            ("xor_bank", self.banks_per_group, free),
        ):
            masks, most = getattr(self, key), (count & -count).bit_length() - 1
            if masks and self.address_hash != "xor":
                raise ValueError(f"{key} needs dram.address_hash = 'xor'")
            if len(masks) > most:
                raise ValueError(f"{key} has {len(masks)} masks; a count of {count} allows {most}")
            for mask in masks:
                if mask & ~allowed:
                    raise ValueError(f"{key}: {mask:#x} may use only the bits of {allowed:#x}")
        return self

    @model_validator(mode="after")
    def _check_refresh_leaves_time(self) -> Self:
        t = self.timing
        close = max(t.ras, t.rc - t.rp, t.rtp, t.cwl + self.burst_cycles + t.wr, t.ppd) + t.rp
        reopen = max(t.rcd_rd, t.rcd_wr, t.faw, t.rrd_l, t.rrd_s, t.act)
        needed = {
            "none": 0,
            "all-bank": close + t.rfc + reopen,
            "per-bank": max(close + t.rfc_pb + reopen, 2 * self.banks * t.rrefd),
        }[self.refresh]
        if t.refi <= needed:
            raise ValueError(f"timing.refi must be over {needed}, or refresh leaves no time")
        return self
