"""Make .venv, or adopt the one that is there, and install all that a run can need.

With the argument `dev`, add the linters and the tests' tools.
"""

import fcntl
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMPS = {"all": ["pyproject"], "dev": ["pyproject", "dev-pyproject"]}


def install(extra: str) -> None:
    project = (ROOT / "pyproject.toml").read_bytes()
    stamps = {VENV / f"installed-{name}.toml": project for name in STAMPS[extra]}
    stamps[VENV / "installed-root"] = bytes(ROOT)  # scripts/environment.sh compares these
    VENV.mkdir(exist_ok=True)
    with (VENV / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # of two first runs, one installs and the other waits
        stamped = all(path.exists() and path.read_bytes() == text for path, text in stamps.items())
        if stamped and PYTHON.exists():
            return
        print(f"Installing archmodel in {VENV}; this takes about a minute, once.", flush=True)
        pip = [PYTHON, "-m", "pip", "--disable-pip-version-check"]
        if not PYTHON.exists() or subprocess.run([*pip, "-V"], capture_output=True).returncode:
            for link in VENV.glob("bin/python*"):  # to a Python that may be gone
                link.unlink()
            subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        options = ["--quiet", "--no-compile", "--editable", f".[{extra}]"]
        subprocess.run([*pip, "install", *options], cwd=ROOT, check=True)
        # pip would compile on one core, the libraries' own tests too, and not the project itself.
        compile_all = [PYTHON, "-m", "compileall", "-qq", "-j0"]
        subprocess.run([*compile_all, "-x", r"site-packages/.*/tests/", VENV / "lib"])
        subprocess.run([*compile_all, ROOT / "archmodel"])
        for path, text in stamps.items():
            path.write_bytes(text)


if __name__ == "__main__":
    try:
        install("dev" if sys.argv[1:] == ["dev"] else "all")
    except (OSError, subprocess.CalledProcessError, KeyboardInterrupt) as error:
        sys.exit(f"error: the set-up did not finish, and the next run will try again. {error}")
