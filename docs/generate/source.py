"""What the source says of a class's attributes and methods."""

import ast
import inspect
import io
import re
import tokenize
from functools import cache
from itertools import takewhile
from pathlib import Path


def sentence(text: str) -> str:
    """On one line, with a capital and a full stop. A <word> outside backticks would be taken for HTML."""
    text = " ".join(text.split())
    text = re.sub(r"`[^`]*`|<", lambda found: "&lt;" if found[0] == "<" else found[0], text)
    is_word = re.match(r"[a-z]+[ ,:;.]|[a-z]+$", text)  # and not a name such as uint8
    text = text[0].upper() + text[1:] if is_word else text
    return text + "." * bool(text and not text.endswith((".", '."', ".)")))


def paragraphs(docstring: str | None) -> list[str]:
    return [sentence(each) for each in inspect.cleandoc(docstring or "").split("\n\n") if each]


@cache
def _parsed(file: str) -> tuple[ast.Module, dict[int, str], dict[int, str]]:
    """The tree, the comments that end a line of code, and those on a line of their own."""
    text = Path(file).read_text("utf-8")
    after_code: dict[int, str] = {}
    alone: dict[int, str] = {}
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT and not token.string.startswith(("# type:", "# noqa")):
            kind = alone if token.line.lstrip().startswith("#") else after_code
            kind[token.start[0]] = token.string.removeprefix("#")
    return ast.parse(text), after_code, alone


def definition(file: str, name: str, within: str | None = None) -> ast.AST | None:
    """Where a module, or the class `within` it, defines a name. That may be as `self.name`, in `__init__`."""
    body = _parsed(file)[0].body
    if within:
        body = next(node.body for node in body if isinstance(node, ast.ClassDef) and node.name == within)
        body = [*body, *(line for node in body if getattr(node, "name", "") == "__init__" for line in node.body)]
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            if ast.unparse(target) in (name, f"self.{name}"):
                return node
    return None


def described(file: str, node: ast.AST) -> list[str]:
    """A function's or class's docstring. For anything else, the comment at its line's end, or those right above it."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return paragraphs(ast.get_docstring(node))
    _, after_code, alone = _parsed(file)
    above = list(takewhile(alone.__contains__, range(node.lineno - 1, 0, -1)))
    return paragraphs(after_code.get(node.end_lineno) or " ".join(alone[line] for line in reversed(above)))


def member(kind: type, name: str) -> tuple[ast.AST, list[str]]:
    """The nearest definition in a class or its bases, and the nearest description."""
    found = []
    for each in kind.__mro__:
        if each.__module__.startswith("pipeline."):
            file = inspect.getfile(each)
            if node := definition(file, name, each.__name__):
                found.append((node, described(file, node)))
    return found[0][0], next((text for _, text in found if text), [])
