"""The README's table."""

from layout import duration, megabytes, table, title
from speed_report import PEERS, comparisons, in_direction, ratios, times

COSTS = {
    "A launch of one thread": lambda figures: figures["launch"],
    "First launch, empty cache": lambda figures: figures["startup"]["cold"],
    "Import and first launch, warm cache": lambda figures: figures["startup"]["warm"],
}


def mean_row(noun, speeds):
    of_limit, *speedups = comparisons(speeds)
    counts = [len(ratios(speeds, peer)) for peer in PEERS]
    cells = [
        f"{speedup} (on {count})" if 0 < count < len(speeds) else speedup
        for speedup, count in zip(speedups, counts, strict=True)
    ]
    return [f"{len(speeds)} {noun}, geometric mean", f"{of_limit} the limit's time", *cells]


def render(speeds, costs, held):
    def cost_row(label, figure_of, show, show_peer):
        ours = figure_of(costs["kernpkg"])
        peers = [show_peer(figure_of(costs[x]), ours) if x in costs else "" for x in PEERS]
        return [label, show(ours), *peers]

    rows = [["", "kernpkg", *(f"Against {title(peer)}" for peer in PEERS)]]
    rows.append(mean_row("kernels", in_direction(speeds, "forward")))
    rows.append(mean_row("gradients", in_direction(speeds, "backward")))
    rows.append(mean_row("together", speeds))
    sph = held["sph_step"]
    rows.append(
        ["A step of SPH", duration(sph["kernpkg"]), times(sph["Warp"] / sph["kernpkg"]), "", ""]
    )
    for label, seconds_of in COSTS.items():
        rows.append(cost_row(label, seconds_of, duration, lambda x, ours: times(x / ours)))
    rows.append(
        cost_row("Installed size", lambda f: f["size"], megabytes, lambda x, _: megabytes(x))
    )
    return table(rows)
