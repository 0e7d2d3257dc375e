"""What overlap gains and loses, against measurements."""

from collections.abc import Iterator

from archmodel.validation.overlap import parts_known, whole
from archmodel.validation.suite import Context, Finding


def run(context: Context) -> Iterator[Finding]:
    yield from whole.run(context)
    yield from parts_known.run(context)
