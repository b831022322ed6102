"""XML files as editors and exporters leave them, read without expanding entities, with the line of every element."""

import json
import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from simtake.core import limits
from simtake.core.errors import InputError

_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_DECLARATION_OR_COMMENT = re.compile(r"<\?xml\s.*?(?:\?>|\Z)|<!--.*?(?:-->|\Z)", re.DOTALL)
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Node(Element):
    """An element that knows where it was written."""

    file: Path
    line: int

    @property
    def place(self) -> str:
        """The start of a message about this element."""
        return f"{self.file}, line {self.line}"

    def child(self, tag: str) -> "Node | None":
        """The first child with this tag."""
        return next(iter(self.children(tag)), None)

    def children(self, tag: str | None = None) -> list["Node"]:
        """The children with this tag, or all of them."""
        return [each for each in self if isinstance(each, Node) and tag in (None, each.tag)]

    def descendants(self, tag: str | None = None) -> list["Node"]:
        """This element and all below it that have this tag, or all of them, in the file's order."""
        return [each for each in self.iter(tag) if isinstance(each, Node)]


def read_bytes(path: Path, most: int = -1) -> bytes:
    """The content of a file that exists, or its first `most` bytes."""
    try:
        with path.open("rb") as file:
            return file.read(min(most, path.stat().st_size))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def read_xml(path: Path) -> Node:
    """The root of an XML file. It accepts what MuJoCo and ROS do beyond the standard, such as `--` in a comment."""
    text = xml_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if text.count("<") - text.count("</") > limits.XML_ELEMENTS:
        raise InputError(f"{path}: the number of elements is {limits.over('XML_ELEMENTS')}.")
    builder, parser = TreeBuilder(element_factory=Node), expat.ParserCreate()
    unclosed: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        node = builder.start(tag, attributes)
        assert isinstance(node, Node)
        node.file, node.line = path, parser.CurrentLineNumber
        unclosed.append(tag)
        if len(unclosed) > limits.XML_NESTING:
            raise InputError(f"{node.place}: the depth of nesting is {limits.over('XML_NESTING')}.")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: builder.end(unclosed.pop())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        if cause == expat.errors.XML_ERROR_NO_ELEMENTS:
            cause = "the file ends before all its elements are closed"
        excerpt = "".join(text.split("\n")[error.lineno - 1 : error.lineno]).strip()[:100]
        is_markup = text.lstrip().startswith("<")  # An include may name any file, which must not be quoted.
        shown = f" The line reads: {excerpt}" if is_markup and excerpt and excerpt.isprintable() else ""
        raise InputError(f"{path}, line {error.lineno}: this is not well-formed XML: {cause}.{shown}") from None
    root = builder.close()
    assert isinstance(root, Node)
    return root


def xml_text(path: Path) -> str:
    """The text of an XML file, with its declaration and comments blanked out.

    Raises:
        InputError: It is not text in the encoding that it states, or it declares entities.
    """
    if path.is_file() and path.stat().st_size > limits.XML_BYTES:
        raise InputError(f"{path}: its size is {limits.over('XML_BYTES')}.")
    content = read_bytes(path, limits.XML_BYTES)
    declared = _DECLARED_ENCODING.match(content)
    # A declaration that reads as ASCII and says UTF-16 was left behind by a conversion.
    encoding = declared[1].decode() if declared and b"utf" not in declared[1].lower() else json.detect_encoding(content)
    try:
        text = content.decode(encoding, "surrogateescape")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{path} is not XML text: {error}. Save it as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _DECLARATION_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    if undecoded := _UNDECODED.search(text):
        line = text.count("\n", 0, undecoded.start()) + 1
        raise InputError(f"{path}, line {line}: this is not XML text in {encoding.upper()}. Save the file as UTF-8.")
    if "<!ENTITY" in text:
        line = text.count("\n", 0, text.index("<!ENTITY")) + 1
        raise InputError(f"{path}, line {line}: XML entities are not expanded. Write their values out in full.")
    return _BARE_AMPERSAND.sub("&amp;", text)
