"""Copy a model's Python file with the files that it imports, without running any of them."""

import ast
import shutil
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path


def copy_model_code(code: Path, folder: Path) -> tuple[str, ...]:
    """Return the installed packages that the code imports."""
    root, pending = code.parent, [code]
    seen: set[str] = set()
    outside = []
    while pending:
        file = pending.pop()
        copy = folder / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        for name in set(_imported(file)) - seen:
            seen.add(name)
            if local := [*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")]:
                pending += local
            else:
                outside.append(name)
    return tuple(sorted(set(packages_of(outside).values())))


def packages_of(modules: Iterable[str]) -> dict[str, str]:
    """The installed package of each of these top-level modules that has one."""
    owners = metadata.packages_distributions()
    return {name: owners[name][0].lower() for name in modules if name in owners}


def _imported(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes(), file.name)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
