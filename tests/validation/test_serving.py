"""The suite `serving`: that it times the whole call, warm where the measured one was."""

from types import SimpleNamespace

import pytest

from archmodel.machine import load_machine
from archmodel.validation.serving import attention, prompts

CALL = {"batch": 4, "context": 1024, "heads": 4, "kv_heads": 1, "head_dim": 128}
CACHE_BYTES = 4 * 1024 * 2 * 128 * 2


def decode_us(config, **overrides):
    machine = load_machine(config, {key.replace("__", "."): v for key, v in overrides.items()})
    return attention.time_us(SimpleNamespace(phase="decode", **CALL), machine)


def test_a_call_that_fits_the_cache_is_timed_warm(tiny_config, tiny_machine):
    from_dram_us = CACHE_BYTES / tiny_machine.dram.peak_gb_per_s / 1000
    assert (
        decode_us(tiny_config, cache__size="8MiB")
        < 0.5 * from_dram_us
        < 0.5 * decode_us(tiny_config)
    )


def test_the_library_s_start_and_rate_set_a_slow_decode(tiny_config):
    slow = {"attention__decode_gb_per_s": 1, "attention__decode_start_ns": 100_000}
    assert decode_us(tiny_config, **slow) == pytest.approx(100 + CACHE_BYTES / 4 / 1000, rel=0.02)


def test_the_measured_models_have_their_stated_sizes():
    names = "Llama-3.3-70B-Instruct", "Qwen2.5-72B-Instruct"
    sizes = [prompts.transformer(name).parameters for name in names]
    assert sizes == pytest.approx([70.6e9, 72.7e9], rel=0.002)
