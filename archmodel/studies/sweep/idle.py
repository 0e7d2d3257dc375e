"""Warn of a study's keys that change nothing. Its points may run elsewhere, or not at all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from archmodel.errors import warn
from archmodel.machine.schemes import SchemeSections
from archmodel.schemes import default_schemes, select_schemes
from archmodel.schemes.scheme import UserScheme
from archmodel.studies.needs import PARTS, switched_on
from archmodel.studies.settings import warn_of_idle_keys
from archmodel.studies.sweep.points import Cell
from archmodel.studies.sweep.study import Study
from archmodel.studies.sweep.worker import Rows


def warn_of_idle_settings(study: Study, cells: Sequence[Cell], rows: Mapping[str, Rows]) -> None:
    variants = select_schemes(study.schemes, default_schemes(communicates=True))
    used = {need.word.partition("|")[0] for need in PARTS} - {"matmul", "collective alone"}
    if not any(isinstance(variant.scheme, UserScheme) for variant in variants):
        used -= SchemeSections.model_fields.keys() - {each.scheme.section for each in variants}
    for point in (cell.point for cell in cells if cell.point):
        for variant in select_schemes(point.schemes, default_schemes(communicates=False)):
            used.update(switched_on(variant.machine(point.machine)))
    warn_of_idle_keys(study.overrides, used)

    for key, values in study.grid.items():
        answers = defaultdict(set)
        for cell in cells:
            others = repr([value for name, value in cell.columns.items() if name != key])
            answers[others].add(repr(rows[cell.point.key]) if cell.point else cell.error)
        if len(values) > 1 and all(len(found) == 1 for found in answers.values()):
            warn(f"the grid's {key} changed no number of any point")
