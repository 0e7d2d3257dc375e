"""Check, or write, the values that the presets mark as fitted to collectives.

--check runs each preset's `archmodel calibrate` command, and fails if it gives other values, or
fits other keys, than the preset marks. --write repeats the command until its values stand.

    python scripts/fit_presets.py --check
    python scripts/fit_presets.py --write --afresh b200
"""

import re
import shlex
import warnings
from collections.abc import Iterator
from pathlib import Path

import click

import archmodel
from archmodel.machine import load_machine
from archmodel.studies.calibrate.fitting import value_of

ROOT = Path(__file__).parents[1]
FILES = ["validation/collectives.csv", "validation/collectives-more.csv"]
# What each fit leaves alone, since a source gives it or the `fit` rows cannot show it.
NETWORK = ["nodes.post_ns", "nodes.latency_ns"]
SWITCH = ["collective.in_switch.start_ns", "switch.reduce_gb_per_s"]
KEEP = {
    "a100": ["link.gb_per_s", "link.header_bytes", *NETWORK],
    "h100": ["link.gb_per_s", "collective.ll128.unit_gb_per_s", *SWITCH, *NETWORK],
    "b200": ["link.gb_per_s", *SWITCH],
    "mi300x": ["link.gb_per_s", "link.header_bytes"],
}
# Where --afresh starts, by the end of a key's name, so that no earlier fit decides this one.
FRESH = {
    "start_ns": 5000,
    "step_ns": 1000,
    "ll.unit_gb_per_s": 20,
    "ll128.unit_gb_per_s": 20,  # a rate that limits nothing has no slope to follow
    "unit_gb_per_s": 100,
    "_bytes": 32,
    "in_flight": 16384,
}
MOST_REPEATS = 5
_MARKED = re.compile(r"(\w+) = \S+ +# fitted$")


def command(preset: str) -> str:
    keep = [word for key in KEEP[preset] for word in ("--keep", key)]
    options = ["--config", preset, "-o", f"{preset}.toml", "--max-bytes", "1", *keep]
    return shlex.join(["archmodel", "calibrate", *FILES, *options])


def calibrated(preset: str, start: dict[str, float]) -> dict[str, float]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*are left out")  # only the `fit` rows are wanted
        result = archmodel.calibrate(
            [ROOT / name for name in FILES],
            config=preset,
            overrides=start,
            keep=KEEP[preset],
            max_bytes=1,
        )
    return dict(zip(result.parameters["key"], result.parameters["fitted"], strict=True))


def marked(lines: list[str]) -> Iterator[tuple[int, str]]:
    """The index and the key of each line whose value is marked as fitted."""
    section = ""
    for index, line in enumerate(lines):
        if line.startswith("["):
            section = line[1 : line.index("]")]
        elif found := _MARKED.match(line):
            yield index, f"{section}.{found[1]}"


def differences(preset: str, keys: list[str], fitted: dict[str, float]) -> list[str]:
    machine = load_machine(preset)
    found = [f"{key} is marked, but not fitted" for key in keys if key not in fitted]
    for key, value in fitted.items():
        if key not in keys:
            found.append(f"{key} is fitted, to {value:g}, but not marked")
        elif value != (own := value_of(machine, key)):
            found.append(f"{key} is {own:g}, but the fit gives {value:g}")
    return found


def settled(preset: str, start: dict[str, float]) -> dict[str, float]:
    for _ in range(MOST_REPEATS):
        if (fitted := calibrated(preset, start)) == start:
            return fitted
        start = fitted
    raise click.ClickException(f"{preset}: the values still move after {MOST_REPEATS} fits")


@click.command(help=__doc__)
@click.argument("presets", type=click.Choice(list(KEEP)), nargs=-1)
@click.option("--write/--check", help="Write the fitted values into configs/, or only compare.")
@click.option("--afresh", is_flag=True, help="With --write, start from neutral values.")
def main(presets: tuple[str, ...], write: bool, afresh: bool) -> None:
    if afresh and not write:
        raise click.UsageError("--afresh needs --write")
    faults = []
    for preset in presets or KEEP:
        click.echo(command(preset))
        path = ROOT / "configs" / f"{preset}.toml"
        lines = path.read_text().split("\n")
        keys = dict(marked(lines))
        if write:
            machine = load_machine(preset)
            start = {key: value_of(machine, key) for key in keys.values()}
            for key in start if afresh else ():
                start[key] = next(value for end, value in FRESH.items() if key.endswith(end))
            fitted = settled(preset, start)
            for index, key in keys.items():
                setting = f"{key.rpartition('.')[2]} = {fitted.get(key, start[key]):g}"
                lines[index] = f"{setting:30} # fitted"
            path.write_text("\n".join(lines))
        else:
            fitted = calibrated(preset, {})
        faults += [f"{preset}: {one}" for one in differences(preset, [*keys.values()], fitted)]
    if faults:
        raise click.ClickException("\n".join(faults))
    click.echo("Every value that is marked as fitted is what its command gives.")


if __name__ == "__main__":
    main()
