"""Print each dependency, pinned to the lowest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
needed = project["dependencies"] + project["optional-dependencies"]["codecs"]
print("\n".join(line.replace(">=", "==") for line in needed))
