"""The hardware description: schema, presets and overrides."""

from archmodel.machine.loading import load_machine, preset_names
from archmodel.machine.model import Machine

__all__ = ["Machine", "load_machine", "preset_names"]
