"""Check that every value which a config marks as fitted is what its command gives.

Each such value names its script, or else belongs to `fit_presets.py`. This runs them all, which
takes about half an hour of one core, or only the scripts that are named.

    python scripts/check_fits.py --list
    python scripts/check_fits.py fit_attention.py
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click

ROOT = Path(__file__).parents[1]
# Each script's arguments, and whether it compares by itself. The others print `key = value`.
SCRIPTS = {
    "fit_presets.py": ("--check {preset}", True),
    "fit_gemms.py": ("{preset} --check", True),
    "fit_software.py": ("", True),
    "fit_attention.py": ("{preset}", False),
    "fit_experts.py": ("", False),
}
SLACK = 0.02  # for values that are rounded in the config
_MARKED = re.compile(r"^(\w+) = (\S+) +# fitted\b(.*)", re.MULTILINE)


def commands(configs: Path) -> dict[tuple[str, ...], dict[str, float]]:
    """The values that each command answers for."""
    found: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for path in sorted(configs.rglob("*.toml")):
        for key, value, rest in _MARKED.findall(path.read_text()):
            script = rest.removeprefix(": scripts/") or "fit_presets.py"
            if script not in SCRIPTS:
                raise click.ClickException(f"{path}: {key} is marked as fitted, by no known script")
            found[script, *SCRIPTS[script][0].format(preset=path.stem).split()][key] = float(value)
    return found


def misprints(values: dict[str, float], output: str) -> list[str]:
    """The values that differ from the last that a script has printed for their key."""
    printed = {key: float(value) for key, value in re.findall(r"(\w+) = ([\d.e+]+)", output)}
    return [
        f"{key} is {value:g}, but the fit gives {printed.get(key, 'nothing')}"
        for key, value in values.items()
        if key not in printed or abs(value - printed[key]) > SLACK * printed[key]
    ]


@click.command(help=__doc__)
@click.argument("scripts", type=click.Choice(list(SCRIPTS)), nargs=-1)
@click.option("--list", "only_list", is_flag=True, help="Print the commands, and run none.")
def main(scripts: tuple[str, ...], only_list: bool) -> None:
    faults = []
    for (script, *arguments), values in commands(ROOT / "configs").items():
        if script not in (scripts or SCRIPTS):
            continue
        command = [f"scripts/{script}", *arguments]
        click.echo(name := " ".join(["python", *command]))
        if only_list:
            continue
        run = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
        if run.returncode:
            faults.append(f"{name}: {run.stderr.strip()}")
        elif not SCRIPTS[script][1]:
            faults += [f"{name}: {fault}" for fault in misprints(values, run.stdout)]
    if faults:
        raise click.ClickException("\n".join(faults))


if __name__ == "__main__":
    main()
