"""`archmodel.sweep`: a grid of replays, on this computer's cores or on a Dask cluster."""

from archmodel.studies.sweep.run import sweep

__all__ = ["sweep"]
