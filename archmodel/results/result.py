"""What every command returns: tidy tables, and where they came from."""

import html
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from archmodel import __version__
from archmodel.errors import did_you_mean
from archmodel.io.guard import guarding
from archmodel.io.paths import PathLike
from archmodel.machine import Machine
from archmodel.results import storage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class Result:
    """Each table is also an attribute: `result.summary` is `result.tables["summary"]`."""

    tables: dict[str, pd.DataFrame]
    provenance: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # of a check, an audit or a validation
    inputs: frozenset[str] = frozenset()  # the files that it was made from, which `save` spares

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables = vars(self).get("tables", {})  # not there yet while unpickling
        if name not in tables:
            raise AttributeError(f"this result has no table {name!r}{did_you_mean(name, tables)}")
        return tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        head = f"Result with tables {', '.join(self.tables)}"
        head = "; ".join([head, *self._caveats()])
        return f"{head}\n{self.summary}" if "summary" in self.tables else head

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        name = "summary" if "summary" in self.tables else next(iter(self.tables))
        lines = [*self._caveats(), *self.failures, f"Tables: {', '.join(self.tables)}"]
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        return self.tables[name].to_html(index=False, na_rep="-") + notes

    def _caveats(self) -> list[str]:
        return [str(self.provenance["estimate"])] if "estimate" in self.provenance else []

    def figure(self, name: str, *, schemes: Sequence[str] = (), gpu: int = 0) -> "Figure":
        """One of the report's figures, as a Matplotlib object."""
        from archmodel.results.figures import draw

        return draw(self, name, schemes=schemes, gpu=gpu)

    def to_json(self) -> str:
        """One object: `provenance`, and each table as a list of rows."""
        return storage.to_json(self._stored())

    def save(self, path: PathLike) -> list[Path]:
        """Write .h5 or .json, or a .csv or .parquet file for each table. Returns the files."""
        with guarding(self.inputs):
            return storage.write(self._stored(), Path(path))

    def _stored(self) -> storage.Stored:
        return storage.Stored(self.tables, self.provenance, self.failures)


def load(path: PathLike) -> Result:
    """A result that was saved as .h5 or .json."""
    return Result(*storage.read(Path(path)))


def provenance(command: str, machine: Machine | None = None, **more: Any) -> dict[str, Any]:
    """All that may differ between two runs of one command is here, and not in the tables."""
    config = {"config": machine.model_dump(mode="json")} if machine else {}
    return {
        "command": command,
        "version": __version__,
        **more,
        **config,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "numba": metadata.version("numba"),
    }
