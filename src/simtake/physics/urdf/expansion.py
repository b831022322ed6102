"""A xacro file as a plain URDF file, by ROS's own expander.

That evaluates Python expressions, so it is only for a file that the user names. All that comes after sees the plain
file: that is what a recording keeps, and what is sent to a worker.
"""

import hashlib
import io
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch
from xml.dom import minidom
from xml.etree.ElementTree import tostring

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, listing, suggestion
from simtake.core.files import atomic, cache_folder
from simtake.core.xml_files import read_bytes, read_xml
from simtake.physics.urdf.packages import Locator
from simtake.physics.urdf.parser import OPTENV, parse_robot

_NO_PACKAGE = "/no-such-package/"
"""Where a package that is absent is said to be. Often only a plug-in's settings need it, and then it does no harm."""
_NUMBERS = re.compile(r"[\d.,eE+\s-]+")
_ONE_AT_A_TIME = threading.Lock()  # The expander keeps its state in its module.


def expand_xacro(file: Path, arguments: Mapping[str, Any]) -> Path:
    """The URDF that a xacro file gives with these values for its `<xacro:arg>`s.

    Raises:
        InputError: It cannot be expanded, or has no use for one of the arguments.
    """
    import xacro

    if (root := read_xml(file)).tag != "robot":
        raise InputError(f"{root.place}: the root element is <{root.tag}>, but a xacro robot starts with <robot>.")
    values = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in arguments.items()}
    locator, absent = Locator(file), []

    def find(package: str) -> str:
        if (folder := locator.package_folder(package)) is None:
            absent.append(package)
        return str(folder or _NO_PACKAGE + package)

    with _expander(find) as said:
        try:
            document = xacro.process_file(str(file), mappings=dict(values))
        except Exception as error:  # An expression may raise anything.
            cause = " ".join(str(error).split()) or repr(error)
            if absent and _NO_PACKAGE in cause:
                cause = locator.searched(f"package://{absent[-1]}")
            elif needed := re.match(r"Undefined substitution argument (\S+)", cause):
                cause = f"its argument {needed[1]!r} has no default. Add {needed[1]}:=VALUE, or xacro_args in Python"
            place = [file, *xacro.filestack][-1]
            within = "" if Path(place) == file else f", in {place}"
            raise InputError(f"Cannot expand {file}{within}: {cause.removesuffix('.')}.") from None
        _check_arguments(file, values, [file, *map(Path, xacro.all_includes)])
    if remarks := " ".join(said.getvalue().split()):
        warn(f"xacro says of {file}: {remarks}")
    if not document.getElementsByTagName("link"):
        raise InputError(f"{file} expands to no <link>. If it only defines macros, give the file that calls them.")
    text = document.documentElement.toxml()
    return _plain_copy(file, re.sub(f"(file://)?{_NO_PACKAGE}", "package://", text))


def with_environment(file: Path) -> Path:
    """A URDF with the values of the variables that its `$(optenv NAME default)` name: itself, if none is set.

    Only numbers are taken, so that a file cannot copy a secret into a recording.
    """
    names = {found[1] for found in OPTENV.finditer(read_bytes(file).decode(errors="replace"))}
    if not (values := {name: os.environ[name] for name in names if _NUMBERS.fullmatch(os.environ.get(name, ""))}):
        return file
    parse_robot(read_xml(file))  # Faults are told by the lines of the user's own file.
    for node in (root := read_xml(file)).iter():
        for name, value in node.attrib.items():
            node.set(name, OPTENV.sub(lambda found: values.get(found[1], found[2]), value))
    for prefix in {name.partition(":")[0] for node in root.iter() for name in (node.tag, *node.attrib) if ":" in name}:
        if prefix not in ("xml", "xmlns"):  # ROS lets a prefix go undeclared, and minidom does not.
            root.attrib.setdefault(f"xmlns:{prefix}", prefix)
    return _plain_copy(file, tostring(root, encoding="unicode"))


@contextmanager
def _expander(find: Callable[[str], str]) -> Iterator[io.StringIO]:
    """Have xacro look for packages with `find`, where it would ask an installed ROS. Gives what it prints."""
    import xacro
    from xacro import substitution_args

    with (
        _ONE_AT_A_TIME,
        patch.object(xacro, "open", partial(open, encoding="utf-8"), create=True),  # It would go by the locale.
        patch.object(substitution_args, "_eval_find", find),
        patch.dict(substitution_args._eval_dict, find=find),
        redirect_stderr(io.StringIO()) as said,
    ):
        yield said


def _check_arguments(file: Path, values: Mapping[str, str], files: list[Path]) -> None:
    """xacro itself ignores an argument that is misspelt."""
    text = " ".join(read_bytes(each).decode(errors="replace") for each in dict.fromkeys(files) if each.is_file())
    declared = re.findall(r"""<xacro:arg\s[^>]*?\bname\s*=\s*["']([^"']+)""", text)
    known = list(dict.fromkeys([*declared, *re.findall(r"""\barg(?:\s+|\(\s*["'])([\w.-]+)(?=["']?\s*\))""", text)]))
    evaluated = re.findall(r"\w+", " ".join(re.findall(r"""\$\(eval [^"]*""", text)))
    if unknown := [name for name in values if name not in known and name not in evaluated]:
        hint = suggestion(unknown[0], known) if known else "It takes none."
        raise InputError(f"{file} has no argument {listing(unknown)}. {hint}")


def _plain_copy(original: Path, urdf: str) -> Path:
    """Save a URDF in the user's cache, with paths that lead from there to the files that `original` would find.

    Its folder is named after its content, so a model that is loaded twice is the same model, bit for bit.
    """
    root = minidom.parseString(urdf).documentElement
    assert root is not None
    nodes = [each for tag in ("mesh", "texture") for each in root.getElementsByTagName(tag)]
    nodes = [each for each in nodes if each.getAttribute("filename")]
    folders = [each for each in root.getElementsByTagName("compiler") if each.hasAttribute("meshdir")]
    locator = Locator(original, folders[0].getAttribute("meshdir") if folders else None)
    for each in folders:
        each.removeAttribute("meshdir")
    found, cached = locator.find_all(each.getAttribute("filename") for each in nodes), _cache()
    for node in nodes:
        if file := found[name := node.getAttribute("filename")]:
            node.setAttribute("filename", Path(os.path.relpath(file.path, cached / "digest")).as_posix())
        elif expected := locator.expected(name):
            node.setAttribute("filename", expected.as_posix())
    content = f"<!-- This document was autogenerated by xacro -->{root.toxml()}\n".encode()
    name = original.name.removesuffix(".xacro").removesuffix(".urdf")
    plain = cached / hashlib.sha256(content).hexdigest()[:16] / f"{name}.urdf"
    if not plain.is_file() or read_bytes(plain) != content:
        plain.parent.mkdir(exist_ok=True)
        with atomic(plain) as draft:
            draft.write_bytes(content)
    return plain


def _cache() -> Path:
    with suppress(OSError, RuntimeError):
        (folder := cache_folder() / "xacro").mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder.resolve()
    return Path(_stand_in().name).resolve()


@cache
def _stand_in() -> "tempfile.TemporaryDirectory[str]":
    """For a cache that cannot be written. It lasts as long as the process."""
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
