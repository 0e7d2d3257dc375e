# Sets `root` and `python`, and installs the project in .venv on first use and whenever
# pyproject.toml changes. A script that needs the tests' tools too sets `tools=dev` first.
root=$(CDPATH='' cd -- "$(dirname -- "$(realpath -- "$0")")/.." && pwd)
python=$root/.venv/bin/python
stamp=$root/.venv/installed-${tools:+dev-}pyproject.toml

if ! [ -x "$python" ] || ! cmp -s "$root/pyproject.toml" "$stamp" ||
    [ "$(cat "$root/.venv/installed-root" 2>/dev/null)" != "$root" ]; then
    for host in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python ''; do
        if [ -z "$host" ]; then
            echo "error: archmodel needs Python 3.11 or later; set PYTHON to its path" >&2
            exit 2
        fi
        "$host" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$host" "$root/scripts/install.py" ${tools:+dev} >&2 </dev/null || exit 2
fi
