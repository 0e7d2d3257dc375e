"""XML elements that know their line, so that every complaint can name it."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from xml.sax import ContentHandler, SAXParseException

from defusedxml import DefusedXmlException
from defusedxml.expatreader import create_parser

from archmodel.errors import InputError, did_you_mean
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text

Meaning = TypeVar("Meaning")

_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,20}\s*")
_LARGEST = (1 << 64) - 1
_CHARACTERS_SHOWN = 40


@dataclass(slots=True)
class Element:
    path: PathLike
    line: int
    tag: str
    attributes: dict[str, str]  # by their names in lower case
    children: list["Element"] = field(default_factory=list)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def text(self, name: str) -> str:
        if name.lower() not in self.attributes:
            raise self.error(f"<{self.tag}> lacks the attribute {name}")
        return self.attributes[name.lower()]

    def integer(self, name: str, least: int = 0, most: int = _LARGEST) -> int:
        text = self.text(name)
        if not _INTEGER.fullmatch(text):
            raise self.error(f"{name}={text[:_CHARACTERS_SHOWN]!r} is not an integer")
        if not least <= int(text) <= most:
            bound = f"at least {least}" if int(text) < least else f"at most {most}"
            raise self.error(f"{name} is {int(text)}, but must be {bound}")
        return int(text)

    def optional_integer(self, name: str, least: int = 0, most: int = _LARGEST) -> int | None:
        return self.integer(name, least, most) if name.lower() in self.attributes else None

    def choice(self, name: str, meanings: Mapping[str, Meaning]) -> Meaning:
        text = self.text(name).strip()[:_CHARACTERS_SHOWN]
        for word, meaning in meanings.items():
            if word.lower() == text.lower():
                return meaning
        raise self.error(f"unknown {name} {text!r}{did_you_mean(text, meanings)}")


class _Builder(ContentHandler):
    def __init__(self, path: PathLike, nesting: tuple[str, ...], parser: Any) -> None:
        super().__init__()
        self._nesting, self._parser = nesting, parser
        self.open = [Element(path, 1, "", {})]

    def startElement(self, name: str, attrs: Any) -> None:
        parent, depth = self.open[-1], len(self.open) - 1
        attributes = {key.lower(): value for key, value in attrs.items()}
        element = Element(parent.path, self._parser.getLineNumber(), name.lower(), attributes)
        if len(attributes) < len(attrs):
            raise element.error("an attribute is given twice")
        if self._nesting[depth : depth + 1] != (element.tag,):
            nesting = " > ".join(self._nesting)
            raise element.error(f"<{name[:_CHARACTERS_SHOWN]}> is out of place in {nesting}")
        parent.children.append(element)
        self.open.append(element)

    def endElement(self, name: str) -> None:
        self.open.pop()


def read_tree(path: PathLike, nesting: tuple[str, ...]) -> Element:
    """The root of a file whose elements at depth d are all called `nesting[d]`."""
    text = read_text(path)
    parser = create_parser(forbid_dtd=True)
    builder = _Builder(path, nesting, parser)
    parser.setContentHandler(builder)
    try:
        parser.parse(io.StringIO(text))
    except SAXParseException as error:
        place = f"{path}, line {error.getLineNumber()}"
        raise InputError(f"{place}: malformed XML: {error.getMessage()}") from None
    except DefusedXmlException:
        raise InputError(
            f"{path}, line {parser.getLineNumber()}: a DOCTYPE is refused, because an entity "
            "can expand without limit or read other files; remove it"
        ) from None
    return builder.open[0].children[0]
