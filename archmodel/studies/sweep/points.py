"""A study's points. Each carries all that it needs, so a worker shares no disk with the client."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import archmodel
from archmodel.errors import InputError, did_you_mean
from archmodel.io.guard import note_input
from archmodel.io.scripts import is_script
from archmodel.io.user_code import modules_beside
from archmodel.machine import Machine, load_machine
from archmodel.machine.keys import with_policy_files
from archmodel.machine.loading import DEFAULT_PRESET, config_path
from archmodel.schemes import SERIAL, Variant, select_schemes
from archmodel.schemes.variants import take_options
from archmodel.studies.inputs import find_trace, is_gemm_list, open_trace
from archmodel.studies.keys import digest_of, policy_files, variant_key
from archmodel.studies.sweep.study import OPTIONS, Study
from archmodel.trace.gemm_list import read_gemm_list
from archmodel.trace.model import COLLECTIVES, Trace, collective_named
from archmodel.trace.options import KERNEL_OPTIONS
from archmodel.units import parse_shape
from archmodel.workloads.transformer.huggingface import load_transformer


@dataclass(frozen=True, eq=False)
class Attachment:
    """An input that many points share: a file's bytes, or a trace that has been read."""

    name: str
    content: bytes | Trace
    modules: tuple[tuple[str, bytes], ...] = ()  # that a script imports, by their paths from it

    @cached_property
    def digest(self) -> str:
        if isinstance(self.content, Trace):
            return self.content.content_hash()
        return digest_of(hashlib.sha256(self.content).hexdigest(), self.modules)


@dataclass(frozen=True, eq=False)
class Point:
    """One replay, of all the schemes."""

    machine: Machine
    options: dict[str, Any]  # of `study.OPTIONS`, but for the config and the attached files
    attachments: dict[str, str]  # digests: of its `trace` and `collective`, and by policy file
    schemes: tuple[Variant, ...]
    placement: int
    model_version: str
    tables: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        """A hash of everything that the point's rows depend on, and of no file's path."""
        files = [self.attachments.get(role) for role in ("trace", "collective")]
        schemes = [
            (each.label, each.required, variant_key(each, self.machine))
            for each in self.schemes or select_schemes(SERIAL)
        ]
        how = len(self.schemes), self.placement, self.tables
        return digest_of(self.model_version, self.options, files, schemes, *how)


class Cell(NamedTuple):
    """A place in the grid, and its point or else why its machine is not valid."""

    columns: dict[str, Any]
    point: Point | None
    error: str = ""


@cache
def model_version() -> str:
    """The release and a hash of the sources, because an edited model gives other numbers."""
    package, digest = Path(archmodel.__file__).parent, hashlib.sha256()
    for path in sorted(package.rglob("*.py"), key=Path.as_posix):
        if path.relative_to(package).parts[0] != "cli":
            digest.update(path.read_text(encoding="utf-8").encode())
    return f"{archmodel.__version__}+{digest.hexdigest()[:12]}"


class Points:
    """Reads each file once. A missing or damaged one is refused, as a misspelt key is."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.attachments: dict[str, Attachment] = {}  # by digest
        self._resolve = cache(self._resolve_once)

    def cells(self) -> Iterator[Cell]:
        study = self.study
        for values in study.cells():
            options = study.options | {key: values[key] for key in values if key in OPTIONS}
            overrides = study.overrides | {key: values[key] for key in values if key not in OPTIONS}
            base = self._resolve("config", options.pop("config", DEFAULT_PRESET))
            attachments = self._take_files(options)
            overrides = with_policy_files(overrides, self._locate)
            machine, schemes, error = None, list(study.schemes), ""
            try:
                schemes, overrides = take_options(study.schemes, overrides)
                machine = load_machine(base, overrides)
                for variant in schemes:
                    variant.machine(machine)
            except InputError as cause:
                machine, error = None, str(cause).removeprefix("--set: ")
            for file in policy_files(machine, schemes) if machine else ():
                attachments[file] = self._resolve("policy", file)
            for placement in range(study.placements):
                columns = values | ({"placement": placement} if study.placements > 1 else {})
                facts = options, attachments, tuple(schemes), placement, model_version()
                yield Cell(
                    columns, Point(machine, *facts, study.tables) if machine else None, error
                )

    def _locate(self, name: str | Path) -> str:
        return str(self.study.folder / Path(name).expanduser())

    def _take_files(self, options: dict[str, Any]) -> dict[str, str]:
        """Put `options` in their parsed form, and move those that name files to attachments."""
        attachments = {}
        for key in options.keys() & {"gemm", "tile"}:
            options[key] = parse_shape(options[key], key)
        if "model" in options:
            options["model"] = self._resolve("model", options["model"])
        if "trace" in options:
            is_shaped = bool(options.keys() & KERNEL_OPTIONS)  # only a list of GEMMs can be
            kind = "trace file" if is_shaped else "trace"
            attachments["trace"] = self._resolve(kind, options.pop("trace"))
        if "collective" in options and (digest := self._resolve("program", options["collective"])):
            attachments["collective"] = digest
            del options["collective"]
        return attachments

    def _resolve_once(self, kind: str, name: str | Path) -> Any:
        beside = Path(self._locate(name))
        is_file = beside.exists() or Path(name).name != str(name)
        located = beside if is_file else name
        if kind == "config":
            return load_machine(config_path(name, self.study.folder))
        if kind == "model":
            return load_transformer(located)
        if kind == "policy":
            return self._attach(Path(name))
        if kind == "program":
            if is_file or Path(name).suffix:
                return self._attach(beside)
            if not collective_named(str(name)):
                raise InputError(
                    f"unknown collective {name!r}{did_you_mean(str(name), COLLECTIVES)}"
                )
            return None
        path = find_trace(located)
        if is_gemm_list(path):  # its GEMMs are tiled for each point's machine and GPUs
            read_gemm_list(path)  # refuses a damaged one
            return self._attach(path)
        trace = open_trace(path, Machine())
        if kind == "trace" and isinstance(trace, Trace):  # requests are streamed from their file
            return self._attach(path, trace)
        return self._attach(path)

    def _attach(self, path: Path, trace: Trace | None = None) -> str:
        try:
            content = trace or path.read_bytes()
            files = modules_beside(path) if is_script(path) else []
            modules = [(f.relative_to(path.parent).as_posix(), f.read_bytes()) for f in files]
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        note_input(path)
        attachment = Attachment(path.name, content, tuple(modules))
        self.attachments[attachment.digest] = attachment
        return attachment.digest
