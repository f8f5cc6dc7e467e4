"""Fail if our code uses another package's private names, or changes its modules.

Ruff's SLF001 and PLC2701 cannot tell our own private names from others', and miss most of these forms.
"""

import ast
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from cyborg.common.concurrency import use_threading_backend

# The only files that may, each with its reason.
EXCEPTIONS = {
    "cyborg/rpc/local.py": "oslo.messaging keeps the base classes of a transport driver in `_drivers`.",
    "cyborg/rpc/stopping.py": "oslo.messaging has no public way to close a server without losing calls.",
    "cyborg/tests/drivers/test_nvidia_nvml.py": (
        "It stands in for the C library below pynvml, and only `_obj` says what a `byref` points at."
    ),
}
MOST_EXCEPTIONS = 3
# Public despite the underscore: a named tuple's, os._exit, and what oslo.upgradecheck, WSME and Nova
# tell subclasses to set.
DOCUMENTED = {
    *("_asdict", "_fields", "_make", "_replace", "_exit"),
    *("_upgrade_checks", "_wsme_attr_order", "_weigh_object"),
}
OUR_PACKAGES = ("cyborg", "benchmarks", "cyborg_dashboard", "cyborg_nova_scheduler")
FOLDERS = ("cyborg", "benchmarks", "doc", "plugins", "tools")
# The functions that take the name of an attribute or a module as a string.
BY_NAME = {"getattr", "hasattr", "setattr", "delattr", "attrgetter", "methodcaller", "import_module", "patch"}


def is_private(name: str) -> bool:
    """Names that also end in an underscore, such as ctypes' `_fields_`, are public."""
    return name.startswith("_") and not name.endswith("_") and name not in DOCUMENTED


def private_part(dotted_name: str) -> str | None:
    return next(filter(is_private, re.split("[.:]", dotted_name)), None)


def is_ours(dotted_name: str) -> bool:
    return dotted_name.partition(".")[0] in ("", *OUR_PACKAGES)


@cache
def private_members(dotted_name: str) -> frozenset[str] | None:
    """Of the other packages' classes that this one is or inherits from. None if it is not installed."""
    try:
        found = pkgutil.resolve_name(dotted_name)
    except (ImportError, AttributeError):
        return None
    names: set[str] = set()
    for ancestor in getattr(found, "__mro__", ()):
        if not is_ours(ancestor.__module__):
            names.update(vars(ancestor))
            # What its methods set on an instance is among the names that their code uses.
            for method in filter(inspect.isfunction, vars(ancestor).values()):
                names.update(inspect.unwrap(method).__code__.co_names)
    return frozenset(filter(is_private, names))


class Module:
    def __init__(self, path: Path) -> None:
        self._nodes = list(ast.walk(ast.parse(path.read_bytes(), path)))
        self._imports = list(self._read_imports())
        self._imported = {name: origin for _, name, origin in self._imports}
        self._classes = {node.name: node for node in self._nodes if isinstance(node, ast.ClassDef)}
        self._own_members = {name for one in self._classes.values() for _, name in _members(one)}

    def findings(self) -> Iterator[tuple[int, str]]:
        """Each with its line."""
        for line, _, origin in self._imports:
            if not is_ours(origin) and (name := private_part(origin)):
                yield line, f"imports the private name {name}"
        for node in self._nodes:
            if isinstance(node, ast.Call):
                yield from ((node.lineno, finding) for finding in self._in_call(node))
            elif isinstance(node, ast.ClassDef):
                yield from self._in_class(node)
            elif isinstance(node, ast.Attribute):
                yield from ((node.lineno, finding) for finding in self._in_attribute(node))
            elif isinstance(node, ast.Subscript) and re.search(r"__dict__|vars\(", ast.unparse(node.value)):
                yield from ((node.lineno, finding) for finding in self._in_strings(node.slice))

    def _read_imports(self) -> Iterator[tuple[int, str, str]]:
        """The line, the name that it binds, and the dotted name that it imports."""
        for node in self._nodes:
            if isinstance(node, ast.Import):
                for one in node.names:
                    package = one.name.partition(".")[0]
                    yield node.lineno, one.asname or one.name, one.name
                    if not one.asname and package != one.name:
                        yield node.lineno, package, package
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                yield from (
                    (node.lineno, one.asname or one.name, f"{module}.{one.name}") for one in node.names
                )

    def _origin(self, node: ast.expr) -> str | None:
        """The dotted name of what the expression stands for, if that was imported."""
        if isinstance(node, ast.Attribute) and (owner := self._origin(node.value)):
            return f"{owner}.{node.attr}"
        return self._imported.get(node.id) if isinstance(node, ast.Name) else None

    def _is_patchable(self, node: ast.expr) -> bool:
        """Whether it is another package's. The attributes of `sys`, such as argv, are there to be set."""
        origin = self._origin(node)
        return origin is not None and origin != "sys" and not is_ours(origin)

    def _in_attribute(self, node: ast.Attribute) -> Iterator[str]:
        if not isinstance(node.ctx, ast.Load) and self._is_patchable(node.value):
            yield f"changes {self._origin(node)}"
        if is_private(node.attr):
            owner = self._origin(node.value)
            # Of an object whose class is unknown, only what a class of this module has too.
            if not (is_ours(owner) if owner else node.attr in self._own_members):
                yield f"uses the private attribute {node.attr}"

    def _in_call(self, call: ast.Call) -> Iterator[str]:
        for keyword in call.keywords:
            if keyword.arg and is_private(keyword.arg):
                yield f"passes the private argument {keyword.arg}"
        function = ast.unparse(call.func)
        if not call.args or function.removesuffix(".object").rpartition(".")[2] not in BY_NAME:
            return
        target = self._origin(call.args[0])
        if target is None or not is_ours(target):
            yield from self._in_strings(*call.args[:2])
        if function in ("setattr", "delattr") and self._is_patchable(call.args[0]):
            yield f"changes {target}"

    def _in_strings(self, *nodes: ast.expr) -> Iterator[str]:
        for node in nodes:
            text = node.value if isinstance(node, ast.Constant) else None
            if isinstance(text, str) and not is_ours(text) and (name := private_part(text)):
                yield f"names the private {name} in a string"

    def _bases(self, definition: ast.ClassDef) -> Iterator[str]:
        """The imported classes that it inherits from, also by way of this module's own."""
        for base in definition.bases:
            unsubscripted = base.value if isinstance(base, ast.Subscript) else base
            if origin := self._origin(unsubscripted):
                yield origin
            elif (own := self._classes.get(ast.unparse(unsubscripted))) and own is not definition:
                yield from self._bases(own)

    def _in_class(self, definition: ast.ClassDef) -> Iterator[tuple[int, str]]:
        for line, name in _members(definition):
            for base in self._bases(definition) if is_private(name) else []:
                if (inherited := private_members(base)) is None:
                    yield line, f"{name} may be private to {base}, which is not installed to tell"
                elif name in inherited:
                    yield line, f"uses or overrides {name}, which is private to {base}"


def _members(definition: ast.ClassDef) -> Iterator[tuple[int, str]]:
    """What the class defines, and the attributes that it uses on itself."""
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            yield statement.lineno, statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            yield from ((statement.lineno, ast.unparse(target)) for target in targets)
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls", "super()"):
            yield node.lineno, node.attr


def findings(root: Path, exceptions: Mapping[str, str]) -> Iterator[str]:
    if len(exceptions) > MOST_EXCEPTIONS:
        yield f"There may be at most {MOST_EXCEPTIONS} exceptions."
    paths = [*root.glob("*.py"), *(path for folder in FOLDERS for path in (root / folder).rglob("*.py"))]
    found = {path.relative_to(root).as_posix(): sorted(set(Module(path).findings())) for path in paths}
    yield from (f"{name} no longer needs its exception." for name in exceptions if not found.get(name))
    for name in sorted(found.keys() - exceptions.keys()):
        yield from (f"{name}:{line}: {finding}" for line, finding in found[name])


def main() -> None:
    # Without a backend, oslo.service's classes cannot be imported.
    use_threading_backend()
    if found := list(findings(Path(__file__).parents[1], EXCEPTIONS)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
