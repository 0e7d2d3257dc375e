"""What nccl-tests and rccl-tests print.

A launcher may put anything in front of each line, so no pattern here is tied to a line's start.
A row is printed in three parts, and the library's own messages may come between them.
"""

import re
from dataclasses import dataclass

from archmodel.errors import warn
from archmodel.io.paths import PathLike
from archmodel.studies.calibrate.perf_test import PerfTest, Rank, Timing

_LINE_CHARACTERS = 1000
_FLAGS = re.IGNORECASE | re.ASCII
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_COMMENT = re.compile(r"^#(?!\d)|[\s:>\]|)]#\s+\d+\s+\d+\s")  # or a row that was commented out
_TITLE = re.compile(r"#\s*Collective\s+test\s+starting:\s*(\S+)", _FLAGS)
_SETTINGS = re.compile(r"#\s*nThread\s+\d+\s+nGpus(?:.*agg\s+iters:\s*(\d{1,9}))?", _FLAGS)
_BLOCKING = re.compile(r"#\s*Blocking\s+Enabled", _FLAGS)
_RANK = re.compile(
    r"#\s*Rank\s+(\d{1,9})\s+(?:Group\s+(-?\d{1,10})\s)?.*?\bon\s+(\S+)\s+device\s+\d+\s*"
    r"(?:\[[^\]]*\])?\s*(.*)",
    _FLAGS,
)
_HEADING = re.compile(r"\b(?:size|bytes)\s+(?:count|N)\s+type\s.*\balgbw\s.*", _FLAGS)
_WRONG_RESULTS = re.compile(r"#\s*Out\s+of\s+bounds\s+values.*FAILED", _FLAGS)
_CRASH = re.compile(r"\bTest\s+(?:\w+\s+)?(?:failure|timeout)\b", _FLAGS)

# After a host's name: `:PID:THREAD [DEVICE] NCCL INFO ...`
_MESSAGE = re.compile(r":\d+(?::\d+)?\s+(?:\[-?\d+\]\s+)?(?:\S+\s+)?[NR]CCL\s+[a-z]", _FLAGS)
_HOST = re.compile(r"(?!(?<=\d)e[+-]\d|(?<=N/)A)[a-z][\w.-]*$", _FLAGS)
_MESSAGE_TIME = re.compile(r"\[\d{4}-[^\]]*\]\s*$")
_BANNER = re.compile(r"[NR]CCL\s+version\b.*", _FLAGS)

_FIELD_START = r"(?<![^\s:>\]|)])"
_FIRST_PART = rf"{_FIELD_START}(\d{{1,18}})\s+\d+\s+[a-z]\w*(?:\s+([a-z]\w*))?(?:\s+(-?\d{{1,9}}))?"
_TIME = r"\d+(?:\.\d*)?(?:e[+-]?\d+)?"  # a long one has no decimals, and so looks like a root
_RATE = r"\d+\.\d+|inf|-?nan"
_FIGURES = rf"({_TIME})\s+({_RATE})\s+({_RATE})\s+(?=\S)"  # time, algbw, busbw
_ROW_START = re.compile(rf"{_FIRST_PART}(?:\s*$|\s+(?={_FIGURES}))", _FLAGS)
_LATER_PART = re.compile(f"{_FIELD_START}(?={_FIGURES})", _FLAGS)
_ROW = re.compile(rf"{_FIRST_PART}\s+{_FIGURES}", _FLAGS)
_LIKE_A_ROW = re.compile(r"^\d+(\s+\d+(\s|$)|$)|\s\d+[.,]\d+\s+\d+[.,]\d+(\s|$)")
_COUNT = re.compile(r"\d+(\.\d*)?(e[+-]?\d+)?", _FLAGS)


def read_log(path: PathLike, text: str) -> list[PerfTest]:
    log = _Log(path)
    for number, line in enumerate(text.split("\n"), 1):
        log.add(number, _COLOUR.sub("", line[:_LINE_CHARACTERS]).strip())
    log.end_row()
    return log.tests


@dataclass
class _Columns:
    """Of one half of a row, counted from its time."""

    width: int = 4
    check: int = 3
    counts_wrong: bool = True  # before 2022 the check gave the largest error, which is rarely 0


class _Log:
    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.tests: list[PerfTest] = []
        self._columns = _Columns()
        self._row, self._row_number = "", 0  # the parts so far

    def add(self, number: int, line: str) -> None:
        line = self._without_message(line)
        if self.tests and _CRASH.search(line):
            self.tests[-1].caveats.append(f"the run broke off with an error at line {number}")
        elif self._add_heading(number, line) or _COMMENT.search(line):
            return
        elif start := _ROW_START.search(line):
            self.end_row()
            if not self.tests and _ROW.match(line, start.start()):
                self._test(number)
            self._row, self._row_number = line[start.start() :], number
        elif self._row and self._is_open() and (parts := list(_LATER_PART.finditer(line))):
            # A prefix may end in a number, but only the real time and algbw multiply to the size.
            size_kb = int(self._row.split()[0]) / 1e3
            part = min(parts, key=lambda part: abs(float(part[1]) * float(part[2]) - size_kb))
            self._row += " " + line[part.start() :]
        elif self.tests and _LIKE_A_ROW.search(line):
            self._leave_out(number)

    def end_row(self) -> None:
        text, number, self._row = self._row, self._row_number, ""
        if not (self.tests and text):
            return
        if not (row := _ROW.match(text)):
            return self._leave_out(number)
        size_bytes, (time_us, *rates) = int(row[1]), map(float, row.group(4, 5, 6))
        if not size_bytes:
            return
        if not all(0 <= value < float("inf") for value in (time_us, *rates)) or not time_us:
            return self._leave_out(number)
        columns, fields = self._columns, text[row.start(4) :].upper().split()
        checks = fields[columns.check :: columns.width][:2]
        counts = [float(found[0]) for check in checks if (found := _COUNT.match(check))]
        timing = Timing(
            size_bytes,
            time_us,
            rates[0],
            rates[1],
            operator=(row[2] or "").lower(),
            root=int(row[3]) if row[3] else None,
            wrong=max(counts) * columns.counts_wrong if counts else None,
            skips_in_place_check=bool(counts) and checks[-1].startswith("N/A"),
        )
        self.tests[-1].timings.append(timing)

    def _is_open(self) -> bool:
        row = _ROW.match(self._row)
        return not row or len(self._row[row.start(4) :].split()) <= self._columns.width

    def _add_heading(self, number: int, line: str) -> bool:
        """Whether the line is one of those that describe a test."""
        if title := _TITLE.search(line):
            self._test(number, new=True).program = title[1]
        elif settings := _SETTINGS.search(line):
            test = self._test(number, new=bool(self.tests and self.tests[-1].ranks))
            test.note_settings(aggregated=int(settings[1] or 1))
        elif _BLOCKING.search(line):
            self._test(number).note_settings(blocking=True)
        elif rank := _RANK.search(line):
            test = self._test(number)
            test.ranks.setdefault(int(rank[1]), Rank(int(rank[2] or 0), rank[3]))
            test.device = rank[4]
        elif heading := _HEADING.search(line):
            self._set_columns(self._test(number), heading[0].lower().split())
        elif self.tests and _WRONG_RESULTS.search(line):
            self.tests[-1].note_failure()
        else:
            return False
        return True

    def _test(self, number: int, new: bool = False) -> PerfTest:
        """The test that a heading belongs to. After a row, that is the next one."""
        self.end_row()
        if new or not self.tests or self.tests[-1].timings:
            self.tests.append(PerfTest(f"{self.path}, line {number}", has_operator_column=False))
            self._columns = _Columns()
        return self.tests[-1]

    def _set_columns(self, test: PerfTest, names: list[str]) -> None:
        test.has_operator_column = "redop" in names
        test.note_settings(host_times="cputime" in names)
        if "res" in names:
            test.unusable = "it is from an early nccl-tests, whose sizes and units differ"
        first, *others = [index - 1 for index, name in enumerate(names) if name == "algbw"]
        checks = [index for index, name in enumerate(names) if name in ("#wrong", "error")]
        check = max(checks[0] - first, 3) if checks else 3
        width = others[0] - first if others else len(names) - first
        self._columns = _Columns(max(width, check + 1), check, "error" not in names)

    def _without_message(self, line: str) -> str:
        """A message follows a number with no space between, and starts with a host's name."""
        if not (message := _MESSAGE.search(line)):
            return _BANNER.sub("", line)
        before = line[: message.start()]
        hosts = {rank.host for test in self.tests[-1:] for rank in test.ranks.values()}
        known = max(filter(before.endswith, hosts), key=len, default=None)
        return _MESSAGE_TIME.sub("", before[: -len(known)] if known else _HOST.sub("", before))

    def _leave_out(self, number: int) -> None:
        warn(f"{self.path}, line {number}: a row that is cut short or damaged is left out")
