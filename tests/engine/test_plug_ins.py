"""What holds for policies of every kind: the audit, threads, and one clear line for each fault."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.audited import requests
from support.overlapping import audited, time_us

from archmodel import InputError, engine, load_machine
from archmodel.errors import ArchmodelWarning

CONTENDED = {"dram.channels": 2, "cache.size": "16KiB", "dram.refresh": "per-bank"}
KEYS = {
    "policy": "arbiter.policy",
    "steer": "arbiter.policy",
    "rank_on_fill": "cache.policy",
    "rank_on_hit": "cache.policy",
    "victim": "cache.policy",
    "bypass": "cache.policy",
    "rank": "dram.scheduler",
    "close_after": "dram.page_policy",
}
SPITEFUL = """
def toss(state, count):
    state[0] = (state[0] * 1103515245 + 12345) % 2**31
    return state[0] // 65536 % count

def rank(view):
    return toss(view.state, 8) + 8 * view.row_hit

def close_after(view):
    return toss(view.state, 4) * 5 - 1 if toss(view.state, 2) else 0

def bypass(view):
    return toss(view.state, 2) == 0

def rank_on_fill(view):
    return -view.now
"""


def keys_for(path, text, *roles, compiled=True):
    path.write_text(text)
    keys = {KEYS[role]: str(path) for role in roles}
    return keys | {f"{key.partition('.')[0]}.compiled": compiled for key in keys}


@pytest.mark.parametrize("scheme", ["t3", "serial"])
@pytest.mark.parametrize(
    "keys",
    [
        {"cache.policy": "srrip"},
        {"cache.policy": "stores-first"},
        {"dram.scheduler": "fcfs"},
        {"dram.page_policy": "closed"},
    ],
    ids=str,
)
def test_each_built_in_policy_acts_and_passes_the_audit(scheme, keys):
    acts = audited(scheme, keys=CONTENDED | keys).time_us != time_us(scheme, keys=CONTENDED)
    assert acts == ((scheme, *keys.values()) != ("t3", "stores-first"))  # T3's stores are uncached


@pytest.mark.parametrize(("scheme", "compiled"), [("t3", True), ("chunked", False)])
def test_spiteful_policies_slow_the_run_and_break_no_rule(tmp_path, scheme, compiled):
    roles = ("rank", "close_after", "bypass")
    keys = keys_for(tmp_path / "spite.py", SPITEFUL, *roles, compiled=compiled)
    case = {"shape": (256, 128, 64)}
    spited = audited(scheme, keys=CONTENDED | keys, **case)
    assert spited.time_us > 1.2 * time_us(scheme, keys=CONTENDED, **case)


def test_runs_in_threads_each_keep_their_own_file(tmp_path):
    bodies = {"fcfs": "0", "fr-fcfs": "not view.row_hit"}
    cases = [
        keys_for(tmp_path / f"{name}.py", f"def rank(view):\n    return {body}\n", "rank")
        for name, body in bodies.items()
    ]
    with ThreadPoolExecutor(2) as pool:
        times_us = list(pool.map(lambda keys: time_us("t3", keys=CONTENDED | keys), cases))
    assert times_us == [time_us("t3", keys=CONTENDED | {"dram.scheduler": name}) for name in bodies]


def fails(tmp_path, role, body, message, compiled=False):
    text = f"def {role}(view):\n    {body}\n"
    keys = keys_for(tmp_path / "bad.py", text, role, compiled=compiled)
    with pytest.raises(InputError, match=rf"^\S+bad\.py{message}[^\n]*$"):
        time_us("t3", keys=CONTENDED | keys)


@pytest.mark.parametrize("role", KEYS)
def test_an_error_names_its_line(tmp_path, role):
    fails(tmp_path, role, "raise ValueError('no')", ", line 2: ValueError: no")


@pytest.mark.parametrize(
    ("role", "answer", "wanted"),
    [
        ("policy", "7", "a Choice"),
        ("policy", "None", "a Choice"),
        ("steer", "5", "nothing"),
        ("rank_on_fill", "0.5", "an integer"),
        ("rank_on_hit", str(1 << 64), "an integer"),
        ("victim", "16", "the index of a way that is not busy"),
        ("victim", "-1", "the index"),
        ("victim", "0", "the index of a way that is not busy"),
        ("bypass", "'yes'", "True or False"),
        ("bypass", "2", "True or False"),
        ("rank", "16", "a rank from 0 to 15"),
        ("close_after", "-2", "KEEP_OPEN or 0 to"),
    ],
)
def test_nonsense_is_refused(tmp_path, role, answer, wanted):
    fails(
        tmp_path, role, f"return {answer}", f": {role} returned {answer}, but must return {wanted}"
    )


@pytest.mark.parametrize(
    ("role", "body", "compiled", "message"),
    [
        ("policy", "return view.ocupancy", True, ", line 2: policy does not compile: .*ocupancy"),
        ("policy", "return view.ocupancy", False, ", line 2: AttributeError"),
        ("policy", "return view.state[8]", True, ", line 2: IndexError"),
        ("policy", "return 7", True, ": policy returned 7, but must return a Choice"),
        ("policy", "pass", True, r", line \d: .* without returning an answer"),
        ("policy", "return (", True, ", line 2: '.' was never closed"),
        ("steer", "view.threshold = view.flops / 2", True, ", line 2: .* must be int, not float"),
        ("victim", "return view.ways[99].rank", True, ", line 2: IndexError"),
        ("rank", "return view.row / 2", True, ", line 2: .*the result must be int, not float"),
        ("rank", "return 1 // view.state[0]", True, ", line 2: ZeroDivisionError"),
        ("rank", "return rank(view)", True, ", line 2: rank does not compile"),
        ("rank", "return rank(view)", False, r", line \d: RecursionError"),
        ("rank", "raise SystemExit", False, ", line 2: SystemExit"),
        ("bypass", "while view.now: pass\n    return 0", True, ", line 2: bypass does not return"),
        ("close_after", "while True: pass", False, ", line 2: close_after does not return"),
    ],
)
def test_a_faulty_policy_gets_one_line(tmp_path, role, body, compiled, message):
    fails(tmp_path, role, body, message, compiled)


def test_a_request_trace_reports_a_fault_too(tmp_path):
    keys = keys_for(tmp_path / "bad.py", "def rank(view):\n    return -1\n", "rank", compiled=False)
    with pytest.raises(InputError, match=r"bad\.py: rank returned -1"):
        engine.run_requests(load_machine(overrides=keys), [requests([0, 32])])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def evict(view): ...", r"for cache\.policy, define a function rank_on_fill\(view\) or"),
        ("victim = 3", "victim must be a plain function, not a int"),
        ("def victim(view, more): return 0", "must take one argument"),
    ],
)
def test_a_file_without_the_right_function_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"bad\.py.*{message}"):
        time_us("t3", keys=keys_for(tmp_path / "bad.py", text, "victim"))


def test_a_misspelt_function_gets_a_warning(tmp_path):
    text = "def bypass(view):\n    return False\ndef rank_on_hits(view):\n    return 0\n"
    with pytest.warns(ArchmodelWarning, match="calls rank_on_hits; did you mean rank_on_hit"):
        time_us("t3", keys=keys_for(tmp_path / "mine.py", text, "bypass", compiled=False))


@pytest.mark.parametrize("key", sorted(set(KEYS.values())))
def test_an_unknown_name_or_a_missing_file_is_refused(key):
    with pytest.raises(InputError, match=f"{key}: unknown policy qqq; choose from"):
        time_us("t3", keys={key: "qqq"})
    with pytest.raises(InputError, match=rf"{key}: gone\.py: no such file"):
        time_us("t3", keys={key: "gone.py"})
