"""Checks which files of the product include which. Prints each fault, and fails if there is one."""
import re
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import Iterator

ROOT = Path(__file__).resolve().parents[1]
Graph = dict[str, set[str]]

# The top folders that each may include, besides itself.
LAYERS = {"core": (), "proto": ("core",), "daemon": ("core", "proto"), "clients": ("core", "proto")}

# The engine reaches a filter through its table of methods. So that a new filter needs no line here,
# this lists the folders of core that the engine may include: those that hold no filter.
ENGINE_USES = ("core/engine/*", "core/base/*", "core/linalg/*", "core/model/*", "core/path/*")

MAX_CYCLE = 3  # modules, all of one folder


def read_includes(root: Path) -> Graph:
    """The project's files that each C file includes, by their paths from the top."""
    graph: Graph = {}
    for file in sorted(path for top in LAYERS for path in (root / top).rglob("*")
                       if path.suffix in (".c", ".h", ".cpp")):
        names = re.findall(r'^\s*#\s*include\s*"([^"]+)"', file.read_text(), re.MULTILINE)
        paths = ((folder / name).resolve() for name in names for folder in (file.parent, root))
        graph[str(file.relative_to(root))] = {str(path.relative_to(root)) for path in paths
                                              if path.is_file()}
    return graph


def forbidden_includes(files: Graph) -> Iterator[str]:
    for file, headers in files.items():
        top = Path(file).parts[0]
        for header in sorted(headers):
            if Path(header).parts[0] not in (top, *LAYERS[top]):
                yield f"{file} includes {header}, against the direction of the layers"
            elif file.startswith("core/engine/") and not any(fnmatch(header, allowed)
                                                             for allowed in ENGINE_USES):
                yield f"{file} includes {header}; the engine may not see a filter's insides"


def reachable(graph: Graph, start: str) -> set[str]:
    found: set[str] = set()
    pending = [start]
    while pending:
        new = graph.get(pending.pop(), set()) - found
        found |= new
        pending.extend(new)
    return found


def cycles(files: Graph) -> Iterator[str]:
    """A module is NAME.c with NAME.h. Those that can all reach each other count as one cycle."""
    modules: Graph = {}
    for file, headers in files.items():
        modules.setdefault(str(Path(file).with_suffix("")), set()).update(
            str(Path(header).with_suffix("")) for header in headers)
    reach = {module: reachable(modules, module) for module in modules}
    groups = {tuple(sorted(other for other in reach[module] if module in reach.get(other, ())))
              for module in modules}
    for group in sorted(groups):
        if len(group) > MAX_CYCLE or len({Path(module).parent for module in group}) > 1:
            edges = (f"{module} includes {', '.join(sorted(modules[module] & {*group} - {module}))}"
                     for module in group)
            yield "\n    ".join([f"a cycle of {len(group)} modules:", *edges])


def main() -> int:
    files = read_includes(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT)
    faults = [*forbidden_includes(files), *cycles(files)]
    print(*faults, sep="\n", end="\n" * bool(faults))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
