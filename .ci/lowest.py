"""Print pip constraints that hold each of a user's dependencies at its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [needs for name, needs in project["optional-dependencies"].items() if name != "dev"]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        bound = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
        if not bound:
            sys.exit(f"Give {requirement!r} a lower bound in pyproject.toml, as in 'name>=1.2'.")
        print(f"{bound[1]}=={bound[2]}")
