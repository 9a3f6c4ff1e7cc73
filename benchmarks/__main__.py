"""Usage: python -m benchmarks [GROUP ...]"""

import json
import sys
from importlib import import_module
from pathlib import Path

USUAL = ("search", "training", "remote", "costs")
ON_REQUEST = (
    "gpu",
    "wins",
    "width",
    "memory",
    "commands",
    "viewer",
    "sciworld",
    "webshop",
    "cluster",
)
OUT = Path("runs/bench")


def main(groups: list[str]) -> None:
    if unknown := set(groups) - {*USUAL, *ON_REQUEST}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(USUAL + ON_REQUEST)}.")
    OUT.mkdir(parents=True, exist_ok=True)
    path = OUT / "summary.json"
    summary = json.loads(path.read_text()) if groups and path.exists() else {}
    for group in groups or USUAL:
        print(f"Measuring {group}", file=sys.stderr)
        for result in import_module(f"benchmarks.{group}").measure(OUT):
            summary[result.name] = result.row()
            path.write_text(json.dumps(summary, indent=2) + "\n")
    print(f"{'':30}{'ours':>10}{'baseline':>10}{'ratio':>8}")
    for name, row in summary.items():
        figures = f"{row['ours']:>10.4g}{row['baseline']:>10.4g}{row['ratio']:>7.1f}x"
        print(f"{name:30}{figures}  {row['unit']}; {row['notes']}")


if __name__ == "__main__":
    main(sys.argv[1:])
