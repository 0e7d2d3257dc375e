"""`--tune`: search each scheme's knobs on the scale model, then run the best few exactly."""

from archmodel.studies.tuning.tuner import Tuning, Work, tune_schemes

__all__ = ["Tuning", "Work", "tune_schemes"]
