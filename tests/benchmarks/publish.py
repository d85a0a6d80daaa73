"""Puts the figures of the last whole `make bench` into the README and the manual."""

import re
import shutil
import sys
from pathlib import Path

import contests
import report
import summary
from layout import machine

ROOT = Path(__file__).resolve().parents[2]
OUT = ROOT / "out" / "bench"
PLOT = "speed.svg"
# The other contests have their figures on the pages of their subjects.
CONTESTS = ("contest_graphs", "contest_buckets")
PAGES = {"README.md": "summary.md", "docs/performance.md": "tables.md"}
MARKED = re.compile(
    r"(?<=<!-- `make bench-docs` writes from here -->\n).*(?=<!-- to here -->)", re.S
)


def save(speeds, costs, memory, held, rounds):
    import plot  # Matplotlib is slow to import, and only a whole run needs it

    method = f"Best times of {rounds} rounds. kernpkg checks bounds and the others do not."
    limit = "The limit is the same algorithm in ISPC, or for a streaming kernel a copy if faster."
    means = "Warp uses one core. A library's mean is over the kernels that it has."
    caption = f"{machine()}. {method}\n{limit}\n{means}"
    picture = f"![Each library's time over the limit's, by kernel](docs/_static/{PLOT})"
    known = contests.find()
    shown = {name: x for name, x in held.items() if known[name].prepare.__module__ in CONTESTS}
    OUT.mkdir(parents=True, exist_ok=True)
    plot.draw(OUT / PLOT, speeds, caption)
    texts = {
        "summary.md": [f"{machine()}. {method}", summary.render(speeds, costs, held), picture],
        "tables.md": [f"{machine()}. {method}", report.render(speeds, costs, memory, shown)],
    }
    for name, parts in texts.items():
        (OUT / name).write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    print(f"Wrote {OUT}. `make bench-docs` puts that in the README and manual.", file=sys.stderr)


def main():
    if not all((OUT / name).exists() for name in [PLOT, *PAGES.values()]):
        sys.exit(f"{OUT} has no figures. Run `make bench` first, with no ARGS.")
    for page, name in PAGES.items():
        parts = MARKED.split((ROOT / page).read_text(encoding="utf-8"))
        if len(parts) != 2:
            sys.exit(f"{page} has lost the comments that mark where the figures go")
        figures = (OUT / name).read_text(encoding="utf-8")
        (ROOT / page).write_text(f"\n{figures}\n".join(parts), encoding="utf-8")
    shutil.copyfile(OUT / PLOT, ROOT / "docs" / "_static" / PLOT)


if __name__ == "__main__":
    main()
