import codecs

import pytest

from archmodel import InputError, load_machine
from archmodel.machine import Machine, preset_names
from archmodel.machine.keys import config_keys, meanings
from archmodel.units import parse_shape, parse_size


@pytest.fixture
def write(tmp_path):
    def write(text, name="my.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_the_default_preset_states_the_schemas_defaults():
    """But for the costs: a config with no base has never paid them."""
    free = {"compute.launch_ns": 0, "collective.simple.unit_gb_per_s": "none"}
    assert load_machine(overrides=free | {"costs.collectives": "assumed"}) == Machine()


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_loads_under_its_own_name_and_survives_a_round_trip(name):
    machine = load_machine(name.upper())
    assert machine.name == name
    assert load_machine(machine) == machine


def test_every_key_says_what_it_means():
    assert config_keys().keys() - meanings().keys() <= {"name"}


def test_overrides_beat_the_file_which_beats_its_base(write):
    write('base = "t3-paper"\ncache.ways = 4\ncache.slices = 2\ndram.channels = 3', "base.toml")
    path = write('base = "base.toml"\n[cache]\nways = 8\nslices = 4')
    machine = load_machine(path, {"cache.slices": "16"})
    assert (machine.dram.channels, machine.cache.ways, machine.cache.slices) == (3, 8, 16)
    assert machine.name == "my"


def test_typed_values_become_what_the_key_holds():
    typed = {"cache.size": "32MiB", "dma.adds": "True", "arbiter.threshold": "None"}
    machine = load_machine(overrides=typed | {"link.buffer": "none", "link.gb_per_s": "1e2"})
    assert (machine.cache.size, machine.dma.adds) == (32 << 20, True)
    assert (machine.arbiter.threshold, machine.link.buffer) == ("none", None)
    assert machine.link.gb_per_s == 100


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(tmp_path, encoding):
    path = tmp_path / "my café.toml"
    path.write_bytes(codecs.encode("[DRAM]\r\n\tChannels = 5", encoding))
    assert load_machine(path).dram.channels == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dram]\n\nchanels = 4", "line 3: unknown key dram.chanels; did you mean dram.channels"),
        ("[dram]\nchannels = 0", "line 2: dram.channels = 0: should be greater"),
        ("[dram]\nchannels = true", "should not be true or false"),
        ("[dram]\nchannels = 2.5", "dram.channels = 2.5"),
        ("[dram]\nrow_bytes = 1000", "power of two"),
        ("[cache]\nsize = 1000", "whole number of sets"),
        ("[link]\ngb_per_s = nan", "finite"),
        ("cache = 4", "cache is a section"),
        ("[dram\n", "not valid TOML.*line 1"),
        ("version = 2", "version 2 is newer"),
        ('base = "my.toml"', "circle"),
        ('base = "h1000"', "did you mean h100"),
        ("dram.channels = 1\nDRAM.channels = 2", "twice"),
        ("#" * (2 << 20), "the limit is"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_config_is_named_with_its_fault(write, text, message):
    with pytest.raises(InputError, match=f"my.toml.*{message}"):
        load_machine(write(text))


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [("4096", 4096), ("96MB", 96_000_000), ("96MiB", 96 << 20), ("1.5 kib", 1536), ("8M", 8 << 20)],
)
def test_sizes(text, size_bytes):
    assert parse_size(text) == size_bytes


@pytest.mark.parametrize("text", ["", "MB", "-1", "0.3B", "12 apples", "9" * 5000], ids=len)
def test_what_is_not_a_size(text):
    with pytest.raises(InputError):
        parse_size(text)


def test_shapes():
    assert parse_shape("8X4 x 2") == parse_shape((8, 4, 2)) == (8, 4, 2)
    with pytest.raises(InputError, match="N must be at least 1"):
        parse_shape("8x0x2")
