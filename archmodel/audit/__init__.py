"""Independent checkers of a run. They share no logic with the engine."""

from archmodel.audit.run import Audit, Report

__all__ = ["Audit", "Report"]
