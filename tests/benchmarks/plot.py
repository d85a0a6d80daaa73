"""Draws each library's time over the limit's, kernel by kernel."""

import math
import statistics

import matplotlib
from layout import title
from matplotlib.figure import Figure
from speed_report import in_direction

# Okabe and Ito's colours, which stay distinct for readers who are colour-blind.
MARKS = {
    "kernpkg": {"color": "#0072b2", "marker": "o", "s": 36, "zorder": 4},
    "numba": {"color": "#e69f00", "marker": "s", "s": 17, "zorder": 3},
    "taichi": {"color": "#cc79a7", "marker": "^", "s": 24, "zorder": 3},
    "warp": {"color": "#009e73", "marker": "D", "s": 15, "zorder": 3},
}
STYLE = {
    "font.size": 8.5,
    "svg.hashsalt": "speed",  # so that equal figures give an equal file
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}


def over_limit(speeds, library):
    return {
        kernel: runs[library]["seconds"] / runs["limit"]["seconds"]
        for (_, kernel), runs in speeds.items()
        if library in runs
    }


def draw_panel(axes, heading, speeds):
    ours = over_limit(speeds, "kernpkg")
    kernels = sorted(ours, key=ours.get)
    mean_row = len(kernels) + 0.5
    for library, mark in MARKS.items():
        if ratios := over_limit(speeds, library):
            across = [*ratios.values(), statistics.geometric_mean(ratios.values())]
            down = [*map(kernels.index, ratios), mean_row]
            axes.scatter(across, down, label=title(library), linewidths=0, **mark)
    axes.axvline(1, color="#333333", linewidth=0.9)
    axes.axhspan(mean_row - 0.6, mean_row + 0.6, color="#f0f0f0", zorder=0)
    axes.set_yticks([*range(len(kernels)), mean_row], [*kernels, "geometric mean"])
    axes.get_yticklabels()[-1].set_fontweight("bold")
    axes.set_ylim(mean_row + 0.6, -0.7)
    axes.set_title(heading, loc="left", fontweight="bold")
    axes.set_xlabel("Time over the limit's; left is faster")
    axes.grid(color="#e4e4e4", linewidth=0.6)
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)


def draw(path, speeds, caption):
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.6, 5.2), layout="constrained")
        left, right = figure.subplots(1, 2, sharex=True)
        left.set_xscale("log")
        draw_panel(left, "Kernels", in_direction(speeds, "forward"))
        draw_panel(right, "Gradients", in_direction(speeds, "backward"))
        ticks = [
            x * 10**k for k in range(math.ceil(math.log10(left.get_xlim()[1]))) for x in (1, 3)
        ]
        ticks = [x for x in ticks if x < left.get_xlim()[1]]
        left.set_xticks(ticks, ["limit", *(f"{x}x" for x in ticks[1:])])
        left.minorticks_off()
        figure.legend(
            *left.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
        )
        figure.supxlabel(caption, fontsize=7.5, color="#555555")
        figure.savefig(path, metadata={"Date": None})
