"""Read a DRAMsim3 config of an HBM as our `[dram]` section."""

import configparser
import re
from typing import Any, NoReturn

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text
from archmodel.machine.dram_timing import Timing
from archmodel.machine.section import is_power_of_two

# Our timing, DRAMsim3's key, and the value that DRAMsim3 takes when the key is absent or empty.
_TIMINGS = (
    ("cl", "CL", 12),
    ("cwl", "CWL", 12),
    ("rcd_rd", "tRCDRD", 24),
    ("rcd_wr", "tRCDWR", 20),
    ("rp", "tRP", 10),
    ("ras", "tRAS", 24),
    ("rtp", "tRTP", 5),
    ("wr", "tWR", 10),
    ("ccd_s", "tCCD_S", 4),
    ("ccd_l", "tCCD_L", 6),
    ("rrd_s", "tRRD_S", 4),
    ("rrd_l", "tRRD_L", 4),
    ("faw", "tFAW", 50),
    ("wtr_s", "tWTR_S", 5),
    ("wtr_l", "tWTR_L", 5),
    ("turnaround", "tRTRS", 2),
    ("rfc", "tRFC", 74),
    ("refi", "tREFI", 7800),
)
_FIELDS = {"ch": "channel", "bg": "group", "ba": "bank", "ro": "row", "co": "column"}
_REFRESH = {
    "RANK_LEVEL_STAGGERED": "all-bank",
    "RANK_LEVEL_SIMULTANEOUS": "all-bank",
    "BANK_LEVEL_STAGGERED": "per-bank",
}


def read_ini(path: PathLike) -> dict[str, Any]:
    """The config as a TOML file would give it. Warns of the keys that it ignores or fills in."""
    ini = _Ini(path)
    ini.choice("dram_structure", "protocol", ("HBM", "HBM2"), "DDR3")
    ini.choice("system", "row_buf_policy", ("OPEN_PAGE",), "OPEN_PAGE")
    dram: dict[str, Any] = _geometry(ini) | {
        "clock_mhz": 1000 / ini.number("timing", "tCK", 1.0),
        "refresh": _REFRESH[
            ini.choice("system", "refresh_policy", tuple(_REFRESH), "RANK_LEVEL_STAGGERED")
        ],
        "address_map": _address_map(ini),
        "address_hash": "none",
    }
    timing = {
        ours: ini.whole("timing", key, default, *_range(ours)) for ours, key, default in _TIMINGS
    }
    additive = ini.whole("timing", "AL", 0, *_range("faw")) if ini.has("timing", "AL") else 0
    for name in ("cl", "cwl", "rtp"):
        timing[name] += additive
    if dram["bank_groups"] == 1:  # DRAMsim3 then takes the short timings within the group too
        timing |= {f"{name}_l": timing[f"{name}_s"] for name in ("ccd", "rrd", "wtr")}
    # DRAMsim3 has no op-and-store; as in T3, it takes two column slots of its bank group.
    timing["ccd_wl"] = 2 * max(timing["ccd_l"], dram["burst_cycles"])
    if dram["refresh"] == "per-bank":
        timing["rfc_pb"] = ini.whole("timing", "tRFCb", 20)
        banks = dram["bank_groups"] * dram["banks_per_group"]
        timing["refi"] = ini.whole("timing", "tREFIb", 1950) * banks
    ini.report()
    return {"base": "t3-paper", "dram": dram | {"timing": timing}}


def _range(timing: str) -> tuple[int, int]:
    """Checked here, so that an error has the file's own key and line."""
    low, high = Timing.model_fields[timing].metadata
    return low.ge, high.le


def _geometry(ini: "_Ini") -> dict[str, Any]:
    section = "dram_structure"
    groups, banks = ini.power(section, "bankgroups", 2), ini.power(section, "banks_per_group", 2)
    if ini.has(section, "bankgroup_enable") and not ini.flag(section, "bankgroup_enable"):
        groups, banks = 1, groups * banks
    rows, burst_length = ini.whole(section, "rows", 1 << 16), ini.power(section, "BL", 8)
    bus_bytes = ini.power("system", "bus_width", 64) // 8
    row_bytes = 2 * ini.power(section, "columns", 1 << 10) * bus_bytes  # HBM counts column pairs
    rank_bytes = groups * banks * rows * row_bytes
    if (ini.whole("system", "channel_size", 1024) << 20) >= 2 * rank_bytes:
        ini.fail("system", "channel_size", "makes several ranks, and only one is modelled")
    return {
        "channels": ini.whole("system", "channels", 1),
        "bank_groups": groups,
        "banks_per_group": banks,
        "rows": rows,
        "row_bytes": row_bytes,
        "burst_bytes": bus_bytes * burst_length,
        "burst_cycles": burst_length // 2,
    }


def _address_map(ini: "_Ini") -> str:
    codes = re.findall("..?", ini.text("system", "address_mapping", "chrobabgraco").lower())
    if sorted(codes) != sorted([*_FIELDS, "ra"]):
        ini.fail("system", "address_mapping", "must name each of ch, ra, bg, ba, ro and co once")
    return ":".join(_FIELDS[code] for code in codes if code != "ra")


class _Ini:
    """The file's values, and which of them were asked for."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        lines = read_text(path, limits.CONFIG_BYTES).split("\n")
        # A comment may follow a value without a space, and indentation means nothing.
        self._lines = [re.split("[;#]|//", line)[0].strip() for line in lines]
        self._lines = [line.lower() if line[:1] == "[" else line for line in self._lines]
        self._skip_title()
        self._parser = configparser.ConfigParser(interpolation=None, default_section="")
        self._asked: set[tuple[str, str]] = set()
        self._defaults: list[str] = []
        try:
            self._parser.read_file(self._lines)
        except (configparser.DuplicateOptionError, configparser.DuplicateSectionError) as error:
            name = getattr(error, "option", error.section)
            raise InputError(f"{path}, line {error.lineno}: {name} is given twice") from None
        except configparser.ParsingError as error:
            number = getattr(error, "lineno", None) or error.errors[0][0]
            raise InputError(
                f"{path}, line {number}: {self._lines[number - 1][:40]!r} is not a `[section]`, "
                "a `key = value` under one, or a comment after `;`"
            ) from None

    def _skip_title(self) -> None:
        for index, line in enumerate(self._lines):
            if line[:1] == "[" or "=" in line:
                break
            if line:
                warn(f"{self._path}, line {index + 1}: skipped as a title")
                self._lines[index] = ""

    def has(self, section: str, key: str) -> bool:
        return self._parser.has_option(section, key)

    def flag(self, section: str, key: str) -> bool:
        text = self.text(section, key, "true").lower()
        if text not in self._parser.BOOLEAN_STATES:
            self.fail(section, key, f"is {text[:40]!r}, not true or false")
        return self._parser.BOOLEAN_STATES[text]

    def text(self, section: str, key: str, default: object) -> str:
        self._asked.add((section, key.lower()))
        if value := self._parser.get(section, key, fallback="").strip("\"'"):
            return value
        self._defaults.append(f"{key} = {default}")
        return str(default)

    def choice(self, section: str, key: str, choices: tuple[str, ...], default: str) -> str:
        value = self.text(section, key, default).upper()
        if value not in choices:
            self.fail(section, key, f"is {value[:40]}, and only {' or '.join(choices)} is modelled")
        return value

    def number(self, section: str, key: str, default: float) -> float:
        text = self.text(section, key, default)
        if not re.fullmatch(r"\d{0,9}(\.\d{0,20})?", text, re.ASCII) or not text.strip("0."):
            self.fail(section, key, f"is {text[:40]!r}, not a number above 0")
        return float(text)

    def whole(self, section: str, key: str, default: int, low: int = 1, high: int = 1 << 30) -> int:
        text = self.text(section, key, default)
        if not re.fullmatch(r"\d{1,10}", text, re.ASCII) or not low <= int(text) <= high:
            self.fail(section, key, f"is {text[:40]!r}, not a whole number from {low} to {high}")
        return int(text)

    def power(self, section: str, key: str, default: int) -> int:
        if not is_power_of_two(value := self.whole(section, key, default)):
            self.fail(section, key, f"is {value}, not a power of two")
        return value

    def fail(self, section: str, key: str, cause: str) -> NoReturn:
        current = ""
        for number, line in enumerate(self._lines, 1):
            current = line.strip("[]") if line[:1] == "[" else current
            if (current, re.split("[=:]", line)[0].strip().lower()) == (section, key.lower()):
                raise InputError(f"{self._path}, line {number}: {key} {cause}")
        raise InputError(f"{self._path}: [{section}] has no {key}; DRAMsim3's default {cause}")

    def report(self) -> None:
        spelling = {
            key.lower(): key for key in (re.split("[=:]", line)[0].strip() for line in self._lines)
        }
        ignored = [
            f"[{section}] {', '.join(keys)}"
            for section in self._parser.sections()
            if (
                keys := [
                    spelling[k] for k in self._parser[section] if (section, k) not in self._asked
                ]
            )
        ]
        if ignored:
            warn(f"{self._path}: ignored keys: {'; '.join(ignored)}")
        if self._defaults:
            warn(f"{self._path}: not given, so as in DRAMsim3: {', '.join(self._defaults)}")
