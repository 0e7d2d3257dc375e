"""Users' own schemes, and schemes with keys of their own, wherever a scheme can be named."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from support.overlapping import TINY

import archmodel
from archmodel.errors import InputError
from archmodel.schemes import SCHEMES, select_schemes

JOB = {"gemm": "256x128x64", "gpus": 2, "config": TINY}
LATE = """
from archmodel.schemes import SCHEMES

def scheme(job, late_us=LATE_US):
    ends = SCHEMES["serial"](job)
    return [gpu.host(end, delay_ns=1000 * late_us) for gpu, end in zip(job.plan.parts, ends)]
"""
STINGY = """
from archmodel.policy import Choice

def policy(view):
    if view.compute_waiting:
        return Choice.COMPUTE
    view.wake_cycle = view.cycle + 1
    return Choice.COMMUNICATION if view.communication_wait_cycles >= WAIT else Choice.NONE
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scheme(5)


def write_scheme(late_us):
    Path("late.py").write_text(LATE.replace("LATE_US", f"{late_us:.1f}"))


def lateness_us(summary):
    times_us = summary.set_index("scheme")["time_us"]
    return (times_us.drop("serial") - times_us["serial"]).round(1).to_dict()


def test_a_variant_changes_its_own_column_only():
    variants = ["t3", "t3[link.gb_per_s=5; Op_and_store=false]", "chunked[chunks=1],serial"]
    summary = archmodel.replay(**JOB, schemes=variants).summary.set_index("scheme")
    assert list(summary.index) == [*variants[:2], "chunked[chunks=1]", "serial"]
    keys = {"link.gb_per_s": 5, "t3.op_and_store": False}
    for label, overrides in (("t3", {}), (variants[1], keys)):
        alone = archmodel.replay(**JOB, schemes="t3", overrides=overrides)
        assert summary["time_us"][label] == alone.summary["time_us"][0]


def test_a_users_scheme_takes_options_of_its_own():
    schemes = ["serial", "late.py", "late.py[late_us=2]"]
    expected = {"late.py": 5, "late.py[late_us=2]": 2}
    assert lateness_us(archmodel.replay(**JOB, schemes=schemes).summary) == expected
    changed = archmodel.replay(**JOB, schemes=schemes, overrides={"late.late_us": "7"})
    assert lateness_us(changed.summary) == expected | {"late.py": 7}
    grid = {"late.late_us": [1, 3]}
    swept = archmodel.sweep(**JOB, schemes="late.py", grid=grid, store="points").summary
    assert swept["time_us"].diff()[1] == pytest.approx(2)


def test_a_sweep_and_a_baseline_see_an_edit_to_a_module_that_a_policy_imports():
    def times_us(wait_cycles):
        Path("own/limits.py").write_text(f"WAIT = {wait_cycles}")
        swept = archmodel.sweep(**JOB, schemes=variant, store="points").summary
        return swept["time_us"][0], archmodel.replay(**JOB, schemes=variant).summary["time_us"][0]

    variant = "t3[arbiter.policy=stingy.py;arbiter.compiled=false]"
    Path("own").mkdir()
    Path("own/__init__.py").write_text("from .limits import WAIT")
    Path("stingy.py").write_text("from own import WAIT" + STINGY)
    before = times_us(100)
    archmodel.check("base.json", update=True, **JOB, schemes=variant)
    after = times_us(900)
    assert before[0] == before[1] < after[0] == after[1]
    assert archmodel.check("base.json").summary["cause"][0] == "stingy.py changed"


def test_a_sweep_sees_an_edit_to_a_constant_that_a_scheme_imports():
    Path("late.py").write_text("from delays import LATE_US" + LATE)
    for late_us in (5, 9):
        Path("delays.py").write_text(f"LATE_US = {late_us}")
        swept = archmodel.sweep(**JOB, schemes=["serial", "late.py"], store="points")
        assert lateness_us(swept.summary) == {"late.py": late_us}


def test_a_sweep_and_a_baseline_see_that_a_scheme_was_edited(tmp_path, monkeypatch):
    def sweep():
        return archmodel.sweep(**JOB, schemes=["serial", "late.py"], store="points")

    archmodel.check("base.json", update=True, **JOB, schemes=["serial", "late.py"])
    assert lateness_us(sweep().summary) == {"late.py": 5}
    assert sweep().provenance["points"]["resumed"] == 1
    write_scheme(9)
    assert lateness_us(sweep().summary) == {"late.py": 9}
    monkeypatch.chdir("/")
    checked = archmodel.check(tmp_path / "base.json")
    assert checked.summary["cause"][0] == "late.py changed"
    moved = checked.metrics.query("not ok")
    assert set(zip(moved["scheme"], moved["metric"], strict=True)) == {
        ("./late.py", "time_us"),
        ("./late.py", "speedup"),
        ("./late.py", "energy_uj"),
    }


def test_a_sweep_sees_that_a_registered_function_has_changed():
    def sweep(late_us):
        def late(job):
            ends = zip(job.plan.parts, SCHEMES["serial"](job), strict=True)
            return [gpu.host(end, delay_ns=1000 * late_us) for gpu, end in ends]

        SCHEMES["mine"] = late
        return archmodel.sweep(**JOB, schemes=["serial", "mine", late], store="points").summary

    assert [lateness_us(sweep(us)) for us in (5, 9)] == [{"mine": us, "late": us} for us in (5, 9)]


def test_a_variants_policy_file_is_hashed_into_sweeps_and_baselines():
    options = JOB | {"schemes": ["serial", "t3[arbiter.policy=stingy.py;arbiter.compiled=false]"]}
    times_us = []
    for wait in (0, 40):
        Path("stingy.py").write_text(STINGY.replace("WAIT", str(wait)))
        times_us.append(archmodel.sweep(**options, store="points").summary["time_us"].tolist())
        checked = archmodel.check("base.json", update=not wait, **options)
    assert times_us[0][0] == times_us[1][0]
    assert times_us[0][1] < times_us[1][1]
    assert checked.summary["cause"][0] == "stingy.py changed"


def test_a_scheme_travels_with_the_modules_beside_it():
    text = LATE.replace("LATE_US", "0").replace("* late_us", "* lateness.delay()")
    Path("late.py").write_text("import lateness" + text)
    for late_us in (20, 3):
        Path("lateness.py").write_text(f"def delay():\n    return {late_us}\n")
        sent = pickle.dumps((select_schemes(["serial", "late.py"]), JOB))
    for name in ("late.py", "lateness.py"):
        Path(name).unlink()
    program = (
        "import archmodel, pickle, sys; schemes, job = pickle.load(sys.stdin.buffer); "
        "print(round(archmodel.replay(**job, schemes=schemes).summary.time_us.diff()[1]))"
    )
    worker = subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True)
    assert worker.stdout == b"3\n", worker.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"bad.py, line 4: ZeroDivisionError"),
        ("pass", r"bad.py: the scheme returned None; it must return draft.finish"),
        ("return [gpu.host() for gpu in job.plan.parts]", r"bad.py: .* launches no workgroup"),
        ("return [launch(g, job.kernel) for g in job.plan.parts]", r"bad.py: .* sends nothing"),
        ("return [launch(g, job.kernel, Wait(99)) for g in job.plan.parts]", r"bad.py: .* is 99"),
        ("return (", r"bad.py, line 4: '\(' was never closed"),
    ],
)
def test_a_faulty_scheme_is_named(body, message):
    Path("bad.py").write_text(
        f"from archmodel.plan import Wait, launch\n\ndef scheme(job):\n    {body}\n"
    )
    with pytest.raises(InputError, match=message):
        archmodel.replay(**JOB, schemes="bad.py")


def test_a_scheme_that_stalls_is_named():
    stalls = "gpu.host(end, Wait(job.plan.counter('never')))"
    text = LATE.replace("LATE_US", "0").replace("gpu.host(end, delay_ns=1000 * late_us)", stalls)
    Path("stuck.py").write_text("from archmodel.plan import Wait" + text)
    with pytest.raises(archmodel.StallError, match=r"stuck.py: stalled .* counter 'never'"):
        archmodel.replay(**JOB, schemes="stuck.py")


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ("t3[dma.blok=1]", r"t3\[dma.blok=1\]: unknown key dma.blok; did you mean dma.block"),
        ("t3[dma.block=-1]", r"t3\[dma.block=-1\]: dma.block = "),
        ("t3[dma.block]", r"write NAME\[KEY=VALUE"),
        ("t3[dma.block=1", r"write NAME\[KEY=VALUE"),
        ("t3[dma.block=1;dma.block=2]", "given twice"),
        ("late.py[late=1]", "has no option late; did you mean late_us"),
        ("late.py[late_us=soon]", "late_us must be a number"),
        ("absent.py", "absent.py: No such file"),
    ],
)
def test_a_faulty_choice_is_refused(scheme, message):
    with pytest.raises(InputError, match=message):
        archmodel.replay(**JOB, schemes=scheme)


def test_all_takes_no_keys(cli):
    run = cli("replay", "--gemm", "64x64x64", "--scheme", "all[cache.policy=srrip]")
    assert run.exit_code == 2
    assert "use --set" in run.stderr
