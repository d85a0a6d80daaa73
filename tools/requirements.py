"""Prints what pyproject.toml requires for "build" or for an extra, one requirement to a line."""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text())
groups = {
    "build": settings["build-system"]["requires"],
    **settings["project"]["optional-dependencies"],
}
print(*groups[sys.argv[1]], sep="\n")
