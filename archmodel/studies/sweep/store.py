"""Finished points, a file each, so that a sweep goes on where it stopped."""

import os
from pathlib import Path

from archmodel.errors import InputError
from archmodel.io.guard import unguarded
from archmodel.io.json_file import read_json
from archmodel.io.output import atomic_text
from archmodel.io.paths import PathLike, cache_folder
from archmodel.results.storage import dumps
from archmodel.studies.sweep.worker import Rows

STORE_VERSION = 1


class Store:
    def __init__(self, folder: PathLike | None = None) -> None:
        self.folder = cache_folder() / "points" if folder is None else Path(folder).expanduser()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            cause = None if os.access(self.folder, os.W_OK) else "it is read-only"
        except OSError as error:
            cause = error.strerror
        if cause:
            raise InputError(f"{self.folder}: cannot keep points there: {cause}; use --store")

    def get(self, key: str) -> Rows | None:
        """None if the point is not there, or is damaged and so must run again."""
        try:
            with unguarded():
                kept = read_json(self.folder / f"{key}.json")
        except InputError:
            return None
        rows = kept.get("rows")
        if kept.get("version") != STORE_VERSION or not isinstance(rows, list):
            return None
        return rows if rows and all(isinstance(row, dict) for row in rows) else None

    def put(self, key: str, rows: Rows) -> None:
        """A point with an error is not kept: the cause may have been its host's."""
        if not any("error" in row for row in rows):
            with unguarded(), atomic_text(self.folder / f"{key}.json") as file:
                file.write(dumps({"version": STORE_VERSION, "rows": rows}))
