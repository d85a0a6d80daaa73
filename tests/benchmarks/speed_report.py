"""Tables of the kernels' speed, from {(direction, kernel): {entrant: run}}."""

import statistics

from layout import TITLES, duration, table, title, verdict
from workloads import SCATTERING, STYLE_WORKLOADS, VECTOR_WORKLOADS

PEERS = ("warp", "numba", "taichi")
# Targets for geometric means over the forward kernels and the gradients.
MOST_OF_LIMIT = 1.25
LEAST_SPEEDUPS = {"warp": 12, "numba": 1.8, "taichi": 1.5}
MOST_CHECKING_COST = 0.10
LEAST_SCALING = 1.8  # on two cores
# A kernel is "behind" when it is slower by more than the noise between runs.
LEVEL = 0.9


def select(speeds, keep):
    return {heat: runs for heat, runs in speeds.items() if runs and keep(*heat)}


def in_direction(speeds, direction):
    return select(speeds, lambda way, kernel: way == direction)


def label(heat):
    direction, kernel = heat
    return kernel if direction == "forward" else f"{kernel}, backward"


def ratios(speeds, entrant):
    """The entrant's time over ours, where both ran."""
    both = {heat: runs for heat, runs in speeds.items() if {entrant, "kernpkg"} <= runs.keys()}
    return {heat: x[entrant]["seconds"] / x["kernpkg"]["seconds"] for heat, x in both.items()}


def mean_ratio(speeds, entrant):
    values = ratios(speeds, entrant).values()
    return statistics.geometric_mean(values) if values else None


def times(ratio):
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}x" if ratio else ""


def of_limit(speeds):
    ratio = mean_ratio(speeds, "limit")
    return times(ratio and 1 / ratio)


def comparisons(speeds):
    return [of_limit(speeds), *(times(mean_ratio(speeds, peer)) for peer in PEERS)]


def judged(speeds, least):
    """The target and its verdict. It is judged only if every peer that it names has run."""
    speedups = {peer: mean_ratio(speeds, peer) for peer in least}
    met = all(speedups[x] >= least[x] for x in least) if all(speedups.values()) else None
    return [", ".join(f"{x}x {TITLES[peer]}" for peer, x in least.items()), verdict(met)]


def without_empty_columns(rows):
    kept = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return list(zip(*kept, strict=True))


def kernel_table(speeds):
    entrants = ("kernpkg", "limit", *PEERS)
    against = ["Of the limit", *(f"vs {TITLES[peer]}" for peer in PEERS)]
    rows = [["", *map(title, entrants), *against]]
    for heat, runs in speeds.items():
        cells = [duration(runs[x]["seconds"]) if x in runs else "" for x in entrants]
        rows.append([heat[1], *cells, *comparisons({heat: runs})])
    if len(speeds) > 1:
        rows.append(["**Geometric mean**", *[""] * len(entrants), *comparisons(speeds)])
    return table(without_empty_columns(rows))


def lead_rows(speeds):
    """Whether any kernel is behind a peer."""
    for peer in PEERS:
        if speedups := ratios(speeds, peer):
            behind = [heat for heat, x in speedups.items() if x < LEVEL]
            worst = behind or [min(speedups, key=speedups.get)]
            text = "; ".join(f"{times(speedups[heat])} ({label(heat)})" for heat in worst)
            yield [f"Worst against {TITLES[peer]}", text, f"{LEVEL}x", verdict(not behind)]


def family_rows(speeds):
    forward = in_direction(speeds, "forward")
    scalar = select(forward, lambda _, x: x not in VECTOR_WORKLOADS + STYLE_WORKLOADS)
    vector = select(forward, lambda _, x: x in VECTOR_WORKLOADS)
    families = [
        ("Scalar kernels", scalar, {"warp": 10, "numba": 1.5}),
        ("Kernels on vectors", vector, {"warp": 8}),
        ("Gradients", in_direction(speeds, "backward"), {"warp": 10}),
    ]
    for name, family, least in families:
        if all(means := [mean_ratio(family, peer) for peer in least]):
            yield [f"{name}, mean", ", ".join(map(times, means)), *judged(family, least)]
    # A scatter gains nothing from lanes.
    for name, least in [("springs", 2), ("The worst other kernel on vectors", 3)]:
        group = select(vector, lambda _, x, name=name: (x == "springs") == (name == "springs"))
        if speedups := ratios(group, "warp").values():
            yield [name, times(min(speedups)), f"{least}x Warp", verdict(min(speedups) >= least)]


def target_table(speeds):
    def mean_row(name, entrant, text, target, is_met):
        if ratio := mean_ratio(speeds, entrant):
            count = len(ratios(speeds, entrant))
            rows.append([f"{name}, mean of {count}", text(ratio), target, verdict(is_met(ratio))])

    rows = [["", "Measured", "Target", "Met"]]
    mean_row(
        "Time over the limit's",
        "limit",
        lambda ratio: times(1 / ratio),
        f"at most {MOST_OF_LIMIT}x",
        lambda ratio: 1 / ratio <= MOST_OF_LIMIT,
    )
    for peer, least in LEAST_SPEEDUPS.items():
        mean_row(f"Against {TITLES[peer]}", peer, times, f"{least}x", float(least).__le__)
    mean_row(
        "Cost of bounds checks",
        "unchecked",
        lambda ratio: f"{1 / ratio - 1:+.1%}",
        f"under {MOST_CHECKING_COST:.0%}",
        lambda ratio: 1 / ratio - 1 < MOST_CHECKING_COST,
    )
    mean_row("All cores over one", "one_core", times, f"{LEAST_SCALING}x", LEAST_SCALING.__le__)
    rows += [*lead_rows(speeds), *family_rows(speeds)]
    return table(rows) if rows[1:] else ""


def detail_table(speeds):
    """What the limit is made of, and kernpkg against itself."""
    heading = ["", "ISPC", "Copy", "Cost of checks", "All cores over one", "Of forward", "Met"]
    rows = [heading]
    for heat, runs in speeds.items():
        direction, kernel = heat
        limit, forward = runs.get("limit", {}), speeds.get(("forward", kernel), {})
        unchecked, scaling = (mean_ratio({heat: runs}, x) for x in ("unchecked", "one_core"))
        cells = [duration(limit[way]) if way in limit else "" for way in ("ispc", "copy")]
        cells += [f"{1 / unchecked - 1:+.0%}" if unchecked else "", times(scaling), "", ""]
        if direction == "backward" and "kernpkg" in runs and "kernpkg" in forward:
            ratio = runs["kernpkg"]["seconds"] / forward["kernpkg"]["seconds"]
            most = 6 if kernel in SCATTERING else 4
            cells[-2:] = f"{times(ratio)} (target {most}x)", verdict(ratio <= most)
        if any(cells):
            rows.append([label(heat), *cells])
    return table(without_empty_columns(rows)) if rows[1:] else ""


def sections(speeds):
    forward, backward = (in_direction(speeds, x) for x in ("forward", "backward"))
    return {
        "Targets": target_table(speeds),
        "Forward kernels": forward and kernel_table(forward),
        "Gradients": backward and kernel_table(backward),
        "Limits, checks and cores": detail_table(speeds),
    }
