"""Fails if the top-level modules of a crate import each other in a circle."""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ITEM = re.compile(r"^pub(?:\(crate\))? (?:async )?(?:struct|enum|trait|type|fn|const) (\w+)", re.M)
PATH = re.compile(r"\bcrate::(\w+|\{[^;]*\})")


def code_of(module: Path) -> str:
    """Without comments and tests."""
    files = sorted(module.rglob("*.rs")) if module.is_dir() else [module]
    texts = [file.read_text() for file in files if "tests" not in {file.stem, *file.parts}]
    return re.sub(
        r"//.*", "", "\n".join(text.split("#[cfg(test)]\nmod tests {")[0] for text in texts)
    )


def imports(source: Path) -> dict[str, set[str]]:
    """A name that the crate's root exports counts as the module that defines it."""
    modules = [path for path in sorted(source.iterdir()) if path.stem not in ("lib", "main")]
    code = {path.stem: code_of(path) for path in modules if path.is_dir() or path.suffix == ".rs"}
    owners: dict[str, set[str]] = {}
    for module, text in code.items():
        for item in ITEM.findall(text):
            owners.setdefault(item, set()).add(module)
    owners |= {module: {module} for module in code}

    def imported_by(module: str) -> set[str]:
        names = (name for path in PATH.findall(code[module]) for name in re.findall(r"\w+", path))
        found = (owners.get(name, set()) for name in names)
        return {owner for one in found if len(one) == 1 for owner in one} - {module}

    return {module: imported_by(module) for module in code}


def main() -> int:
    circles = []
    for source in sorted(Path(__file__).resolve().parents[1].glob("*/src")):
        try:
            TopologicalSorter(imports(source)).prepare()
        except CycleError as error:
            circles.append(f"{source.parent.name}: {' < '.join(error.args[1])}")
    for circle in circles:
        print(f"modules import each other in {circle}", file=sys.stderr)
    return int(bool(circles))


if __name__ == "__main__":
    sys.exit(main())
