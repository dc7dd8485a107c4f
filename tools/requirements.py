"""Prints, one to a line, what pyproject.toml needs to build and run tileweave, with the extras named as arguments."""

import sys
from pathlib import Path

import tomli

pyproject = tomli.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
project = pyproject["project"]
extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
print(*pyproject["build-system"]["requires"], *project["dependencies"], *extras, sep="\n")
