"""Each cache policy misses and writes back as a plain list of lines does."""

import random

import pytest
from support.overlapping import audited

from archmodel import engine, load_machine
from archmodel.engine.cache.index import mark_of
from archmodel.engine.core.hashing import scatter
from archmodel.plan import Access, Op, PlanBuilder, UnitKind

LINE, WAYS, SETS = 128, 4, 3
USERS_SRRIP = """
def rank_on_fill(view):
    return 1

def rank_on_hit(view):
    return 3

def victim(view):
    while True:
        for index in range(len(view.ways)):
            if view.ways[index].rank == 0:
                return index
        for index in range(len(view.ways)):
            view.ways[index].rank -= 1
"""
USERS_BYPASS = "def bypass(view):\n    return view.address // 128 % 3 == 0\n"


class Lru:
    """One set, from the line that goes first to the one that goes last."""

    def __init__(self):
        self.lines = []

    def hit(self, line, stores):
        self.lines.remove(line)
        self.lines.append(line)

    def evict(self):
        return self.lines.pop(0)

    def fill(self, line, stores):
        self.lines.append(line)


class StoresFirst(Lru):
    def __init__(self):
        self.lines, self.read = [], set()

    def hit(self, line, stores):
        super().hit(line, stores)
        self.read |= set() if stores else {line}

    def evict(self):
        line = next((line for line in self.lines if line not in self.read), self.lines[0])
        self.lines.remove(line)
        self.read.discard(line)
        return line

    def fill(self, line, stores):
        self.lines.append(line)
        self.hit(line, stores)


class Srrip:
    """As its paper has it: ways in their places, each with a prediction from 0 (near) to 3."""

    def __init__(self):
        self.lines, self.predictions, self.free = [], {}, WAYS

    def hit(self, line, stores):
        self.predictions[line] = 0

    def evict(self):
        while all(self.predictions[line] < 3 for line in self.lines):
            self.predictions = {line: self.predictions[line] + 1 for line in self.lines}
        self.free = [self.predictions[line] for line in self.lines].index(3)
        return self.lines.pop(self.free)

    def fill(self, line, stores):
        self.lines.insert(self.free, line)
        self.predictions[line] = 2


def twin_counts(kind, accesses, bypasses):
    """Misses, and lines read from DRAM and written to it."""
    sets, dirty, misses, reads, writes = [kind() for _ in range(SETS)], set(), 0, 0, 0
    for line, stores in accesses:
        own = sets[(line + scatter(line // SETS, SETS)) % SETS]
        if line in own.lines:
            own.hit(line, stores)
        else:
            misses += 1
            reads += not stores
            if bypasses(line):
                writes += stores
                continue
            if len(own.lines) == WAYS and (gone := own.evict()) in dirty:
                dirty.remove(gone)
                writes += 1
            own.fill(line, stores)
        dirty |= {line} if stores else set()
    return misses, reads, writes


def simulated_counts(keys, accesses):
    machine = load_machine(overrides={"cache.size": LINE * WAYS * SETS, "cache.ways": WAYS} | keys)
    plan = PlanBuilder(machine, gpus=1)
    task = plan.parts[0].task(plan.pool(UnitKind.COMPUTE), "work", depth=1)
    for line, stores in accesses:
        task.step(**{"stores" if stores else "loads": [Access(line * LINE, LINE)]}, sync=True)
    gpu = engine.run(plan.build()).gpus[0]
    lines = gpu.dram_bytes.sum(axis=0) // LINE
    return gpu.cache["misses"], lines[Op.READ], lines[Op.WRITE]


def random_accesses(seed):
    rng = random.Random(seed)
    return [(rng.randrange(rng.choice([8, 40])), rng.random() < 0.3) for _ in range(1500)]


@pytest.mark.parametrize("ways", [1, 7, 20, 40])
def test_lru_holds_in_a_set_of_any_width_whose_marks_collide(ways):
    rng, recent, misses = random.Random(ways), Lru(), 0
    lines = [index // 2 * 0x8001 ^ index % 2 for index in range(2 * ways + 1)]
    assert len({mark_of(line) for line in lines}) == 2
    accesses = [(rng.choice(lines), False) for _ in range(800)]
    for line, _ in accesses:
        if line not in recent.lines:
            misses += 1
            recent.lines = [*recent.lines, line][-ways:]
        recent.hit(line, False)
    assert simulated_counts({"cache.size": LINE * ways, "cache.ways": ways}, accesses)[0] == misses


@pytest.mark.parametrize("seed", range(3))
def test_each_built_in_policy_is_its_twin(seed):
    accesses, twins = (
        random_accesses(seed),
        {"lru": Lru, "srrip": Srrip, "stores-first": StoresFirst},
    )
    counts = {name: simulated_counts({"cache.policy": name}, accesses) for name in twins}
    assert counts == {name: twin_counts(twins[name], accesses, lambda _: False) for name in twins}
    assert len(set(counts.values())) == len(twins)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("text", "twin", "bypasses"),
    [(USERS_SRRIP, Srrip, lambda _: False), (USERS_BYPASS, Lru, lambda line: line % 3 == 0)],
    ids=["srrip", "bypass"],
)
def test_a_users_policy_is_its_twin(tmp_path, text, twin, bypasses, compiled):
    (tmp_path / "mine.py").write_text(text)
    keys = {"cache.policy": str(tmp_path / "mine.py"), "cache.compiled": compiled}
    accesses = random_accesses(7)
    assert simulated_counts(keys, accesses) == twin_counts(twin, accesses, bypasses)


def test_lru_asked_line_by_line_is_the_default_when_sets_stall(tmp_path):
    (tmp_path / "lru.py").write_text("def rank_on_hit(view):\n    return view.now\n")
    keys = {"cache.size": "8KiB", "cache.ways": 4}
    default, asked = (
        audited("chunked", keys=keys | {"cache.policy": name})
        for name in ("lru", str(tmp_path / "lru.py"))
    )
    assert default.gpus[0].cache["set_stalls"] > 0
    assert (asked.time_us, asked.gpus[0].cache) == (default.time_us, default.gpus[0].cache)
