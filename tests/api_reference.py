"""Generates docs/api.md from the docstrings of the public names. `make docs` runs this file."""

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, pairwise
from typing import Any

from public_api import ROOT, classes_in, entries, hints, is_called, is_constructed, is_ours, members, signature

PAGE = ROOT / "docs/api.md"
INTRODUCTION = """# Python API

Every name that later releases will keep working. `make docs` generates this page from the docstrings, so edit those.
The [tutorial](tutorial.md) shows the main functions in use, and the [glossary](glossary.md) explains the terms.

A name such as `record().capture` is a member of the object that `record` returns. A default of `...` is an object
that is too long to print, or is made afresh for each call."""

cached_members = cache(members)


@dataclass
class Name:
    """A public name, with the class that it is a member of, and the classes that its own members come from."""

    path: str
    value: Any
    same_as: str | None
    owner: type | None
    classes: list[type]
    children: list["Name"] = field(default_factory=list)

    @property
    def key(self):
        return self.path.rpartition(".")[2]


@cache
def name_tree():
    """The names that modules offer, each with its members."""
    names, roots = {}, []
    for path, value, same_as in entries():
        parent_path, _, key = path.rpartition(".")
        parent = names.get(parent_path.removesuffix("()"))
        if path in names:
            continue
        if parent is None or inspect.ismodule(parent.value):
            gives = hints(value).get("return") if is_called(value) else value
            owner, siblings = None, roots
        else:
            owner = next(cls for cls in parent.classes if key in cached_members(cls))
            gives, siblings = cached_members(owner)[key][1], parent.children
        names[path] = Name(path, value, same_as, owner, list(classes_in(gives)))
        siblings.append(names[path])
    return roots


@cache
def class_source(cls):
    return ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]


def class_docstring(cls):
    """From the source, since dataclasses and named tuples make up a `__doc__` that depends on Python's version."""
    return ast.get_docstring(class_source(cls)) or ""


def sections(docstring):
    """A Google-style docstring as pairs of a section's title, which is None for prose, and its text."""
    parts = re.split(r"^([A-Z]\w+):\n((?:(?:    .*)?\n)+)", docstring + "\n", flags=re.MULTILINE)
    titles, texts = [None], [parts[0]]
    for title, body, prose in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        titles += [title, None]
        texts += [textwrap.dedent(body), prose]
    return [(title, text.strip("\n")) for title, text in zip(titles, texts, strict=True) if text.strip()]


def items(section):
    """The `name: description` items of a section."""
    pairs = (item.partition(":") for item in re.split(r"\n(?=\S)", section))
    return {name: " ".join(description.split()) for name, _, description in pairs}


@cache
def attribute_docs(cls):
    """From the class's `Args` and `Attributes` sections, and from the strings that follow its fields."""
    by_title = dict(sections(class_docstring(cls)))
    docs = items(by_title.get("Args", "")) | items(by_title.get("Attributes", ""))
    docs = {key: text for keys, text in docs.items() for key in keys.split(", ")}
    for statement, following in pairwise(class_source(cls).body):
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
            docs[ast.unparse(statement.target)] = following.value.value
    return docs


def docstring(name):
    """A member without a docstring inherits one, but only from simtake's own classes."""
    if name.owner is None:
        return (
            class_docstring(name.value) if inspect.isclass(name.value) else inspect.cleandoc(name.value.__doc__ or "")
        )
    for base in filter(is_ours, name.owner.__mro__):
        for statement in class_source(base).body:
            if getattr(statement, "name", None) == name.key and (text := ast.get_docstring(statement)):
                return text
        if text := attribute_docs(base).get(name.key):
            return text
    return ""


def escape(text):
    """Keep angle brackets outside code spans from being read as HTML."""
    return re.sub(r"(`[^`]*`|^    .*)|<", lambda match: match[1] or "&lt;", text, flags=re.MULTILINE)


def paragraphs(text):
    """A docstring in Markdown. Its attributes are left to `attribute_list`."""
    for title, body in sections(text):
        if title is None:
            yield escape(body)
        elif title in ("Args", "Raises"):
            yield f"**{title}**"
            yield "\n".join(f"- `{key}`: {escape(description)}" for key, description in items(body).items())
        elif title != "Attributes":
            yield f"**{title}** {escape(' '.join(body.split()))}"


def call(name):
    """The signature, wrapped between parameters."""
    parameters = re.sub(r"^\(self(, )?", "(", signature(name.value))
    start = name.key if name.owner else name.path
    unbreakable = re.sub(r"(?<!,) ", "\0", start + parameters)
    lines = textwrap.wrap(unbreakable, 100, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "```python\n" + "\n".join(lines).replace("\0", " ") + "\n```"


def anchor(path):
    return re.sub(r"\W", "", path.lower())


def link(path, text=None):
    return f"[`{text or path}`](#{anchor(path)})"


def attribute_list(name, depth=0):
    for child in name.children:
        if not is_called(child.value):
            text = escape(" ".join(" ".join(paragraphs(docstring(child))).split()))
            yield f"{'  ' * depth}- `{child.key}`" + (f": {text}" if text else "")
            yield from attribute_list(child, depth + 1)


def descendants(name):
    for child in name.children:
        yield child
        yield from descendants(child)


def description(name):
    """What a name is, and its attributes or those of its result."""
    if is_called(name.value) or is_constructed(name.value):
        yield call(name)
    yield from paragraphs(docstring(name))
    if inspect.isclass(name.value) and issubclass(name.value, BaseException):
        yield f"Derives from {' and '.join(f'`{base.__name__}`' for base in name.value.__bases__)}."
    if name.children and is_called(name.value):
        yield "**The result**"
        yield from paragraphs(class_docstring(name.children[0].owner))
    if attributes := list(attribute_list(name)):
        if inspect.isclass(name.value):
            yield "**Attributes**"
        yield "\n".join(attributes)


def entry(root, first_paths):
    """One top-level name. A method that repeats an earlier one, as an inherited method does, links to it."""
    yield f"### `{root.path}`"
    if root.same_as:
        yield f"The same as {link(root.same_as)}."
    elif inspect.ismodule(root.value):
        yield f"The module {link(root.value.__name__)}."
    elif not callable(root.value):
        yield f"The constant `{root.value!r}`."
    else:
        yield from description(root)
    repeats = []
    for method in (each for each in descendants(root) if is_called(each.value)):
        text = tuple(description(method))
        first = first_paths.setdefault(text, method.path) if docstring(method) else method.path
        if first == method.path:
            yield f"#### `{method.path}`"
            yield from text
        else:
            repeats.append(link(first, method.key))
    if repeats:
        yield f"It also has these methods, described above: {', '.join(repeats)}."


def reference():
    by_module = groupby(name_tree(), lambda root: root.path.rpartition(".")[0])
    modules, first_paths = {module: list(roots) for module, roots in by_module}, {}
    contents = ["| Module | Names |", "|---|---|"]
    blocks = []
    for module, roots in modules.items():
        contents.append(f"| {link(module)} | {', '.join(link(root.path, root.key) for root in roots)} |")
        blocks += [f"## `{module}`", *(block for root in roots for block in entry(root, first_paths))]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *blocks]) + "\n"


def undocumented():
    """The paths of the functions, classes and methods without a docstring, and then of such attributes."""
    roots = [root for root in name_tree() if callable(root.value) and not root.same_as]
    names = [name for root in roots for name in (root, *descendants(root)) if not docstring(name)]
    return [name.path for name in sorted(names, key=lambda name: not (name.owner is None or is_called(name.value)))]


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
    print("Without a docstring:", *undocumented(), sep="\n  ")
