"""Prints what the Makefile installs: the build's requirements, or those of a dependency group."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
groups = project["dependency-groups"] | {"build": project["build-system"]["requires"]}
print(*groups[sys.argv[1]], sep="\n")
