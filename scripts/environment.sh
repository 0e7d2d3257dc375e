# Sourced by scripts/run and scripts/test. Sets `root` and `python`, and installs the project in
# .venv on first use and whenever pyproject.toml changes.
root=$(CDPATH='' cd -- "$(dirname -- "$(realpath -- "$0")")/.." && pwd)
python=$root/.venv/bin/python

if ! [ -x "$python" ] || ! cmp -s "$root/pyproject.toml" "$root/.venv/installed-pyproject.toml" ||
    [ "$(cat "$root/.venv/installed-root" 2>/dev/null)" != "$root" ]; then
    for host in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python ''; do
        if [ -z "$host" ]; then
            echo "error: archmodel needs Python 3.11 or later; set PYTHON to its path" >&2
            exit 2
        fi
        "$host" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$host" "$root/scripts/install.py" >&2 </dev/null || exit 2
fi
