"""The packages that an archive's code needs, with the versions that it was built for."""

import tomllib
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from litebd.files import serving_file


def requirements_of(packages: Iterable[str]) -> list[str]:
    """The project's own ranges. A package that only the model's code imports may have any version."""
    project = tomllib.loads(serving_file("pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *project["optional-dependencies"]["onnx"]]
    known = {canonicalize_name(Requirement(line).name): line for line in lines}
    return [known.get(canonicalize_name(name), name) for name in packages]
