"""Make .venv, or adopt the one that is there, and install the project with every extra."""

import fcntl
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMPS = {  # what scripts/environment.sh compares
    VENV / "installed-pyproject.toml": (ROOT / "pyproject.toml").read_bytes(),
    VENV / "installed-root": bytes(ROOT),
}


def install() -> None:
    VENV.mkdir(exist_ok=True)
    with (VENV / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # of two first runs, one installs and the other waits
        stamped = all(path.exists() and path.read_bytes() == text for path, text in STAMPS.items())
        if stamped and PYTHON.exists():
            return
        print(f"Installing archmodel in {VENV}; this takes a minute or two, once.", flush=True)
        pip = [PYTHON, "-m", "pip", "--disable-pip-version-check"]
        if not PYTHON.exists() or subprocess.run([*pip, "-V"], capture_output=True).returncode:
            for link in VENV.glob("bin/python*"):  # to a Python that may be gone
                link.unlink()
            subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([*pip, "install", "--quiet", "--editable", ".[dev]"], cwd=ROOT, check=True)
        # pip leaves an editable project uncompiled, which is slow under PYTHONDONTWRITEBYTECODE.
        subprocess.run([PYTHON, "-m", "compileall", "-qq", ROOT / "archmodel"])
        for path, text in STAMPS.items():
            path.write_bytes(text)


if __name__ == "__main__":
    try:
        install()
    except (OSError, subprocess.CalledProcessError, KeyboardInterrupt) as error:
        sys.exit(f"error: the set-up did not finish, and the next run will try again. {error}")
