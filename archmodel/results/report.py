"""Write a result's pictures: one page, or figure files."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from archmodel.errors import InputError, place, require
from archmodel.io.guard import guarded, note_input
from archmodel.io.output import atomic_output, atomic_outputs, check_writable
from archmodel.io.paths import PathLike
from archmodel.results.result import Result, load

if TYPE_CHECKING:
    from archmodel.results.figures.style import Figure

SUFFIXES = (".html", ".pdf", ".svg", ".png")


@guarded("output")
def report(
    result: Result | PathLike,
    output: PathLike,
    *,
    figures: Sequence[str] = (),
    schemes: Sequence[str] = (),
    gpu: int = 0,
) -> list[Path]:
    """Write a page (.html) or figures (.pdf, .svg, .png), and return the files.

    A PDF has a page for each figure. Several images are named like `run.phases.png`.
    """
    from archmodel.results.figures import draw, draw_all  # Matplotlib is an extra
    from archmodel.results.figures.page import page_of

    loaded = result if isinstance(result, Result) else load(result)
    for path in loaded.inputs:
        note_input(path)
    output = Path(output)
    suffix = output.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{output}: the name must end in {', '.join(SUFFIXES)}")
    with nullcontext() if loaded is result else place(str(result)):
        names = [figures] if isinstance(figures, str) else figures
        drawn = {name: draw(loaded, name, schemes=schemes, gpu=gpu) for name in names}
        drawn = drawn or draw_all(loaded, schemes=schemes, gpu=gpu)
        if not drawn and suffix != ".html":
            raise InputError("this result has only tables; write it as .html")
    if suffix in (".svg", ".png"):
        return _write_images(drawn, output)
    with atomic_output(output) as temporary:
        if suffix == ".pdf":
            _write_pdf(drawn, temporary)
        else:
            temporary.write_text(page_of(loaded, drawn, gpu), "utf-8", errors="replace")
    return [output]


def check_plot(path: Path) -> None:
    """Before a long run, that the file of its `--plot` can be written."""
    if path.suffix.lower() not in SUFFIXES[1:]:
        raise InputError(f"{path}: a plot's name must end in {', '.join(SUFFIXES[1:])}")
    check_writable(path)
    require("matplotlib", "plot")


def write_plot(result: Result, figure: str, path: Path) -> None:
    from archmodel.results.figures import draw

    _write_images({figure: draw(result, figure)}, path)


def _write_images(drawn: Mapping[str, "Figure"], output: Path) -> list[Path]:
    several = len(drawn) > 1
    paths = [output.with_stem(f"{output.stem}.{name}") if several else output for name in drawn]
    with atomic_outputs(paths) as temporaries:
        for temporary, figure in zip(temporaries, drawn.values(), strict=True):
            figure.savefig(temporary, format=output.suffix[1:].lower())
    return paths


def _write_pdf(drawn: Mapping[str, "Figure"], path: Path) -> None:
    from matplotlib.backends.backend_pdf import PdfPages

    from archmodel.results.figures.style import styled

    with styled(), PdfPages(path) as pages:
        for figure in drawn.values():
            pages.savefig(figure)
