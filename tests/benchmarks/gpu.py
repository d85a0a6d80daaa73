"""Measures the CUDA back end against its targets, and prints tables. See docs/testing.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from layout import duration, machine, table, verdict

import kernpkg as kp

HERE = Path(__file__).resolve().parent
KERNELS = ("saxpy", "four_arrays", "particles", "dot", "wave_2d", "haversine", "mandelbrot")
PARTS = ("kernels", "launch", "graph", "utils", "compile")


def kernel_tables(card):
    copy_rate, races = card.copy_rate(), {name: card.race(name) for name in KERNELS}
    streaming = [["Streaming, checks on", "GB/s", "Of a copy", "90% or more"]]
    streaming.append(["device-to-device copy", f"{copy_rate / 1e9:.0f}", "", ""])
    racing = [["Kernel", "CUDA C", "Checks off", "Within 5%", "Checks on", "Within 10%"]]
    for name, race in races.items():
        if race["bytes"]:
            rate = race["bytes"] / race["checked"]
            share = rate / copy_rate
            streaming.append([name, f"{rate / 1e9:.0f}", f"{share:.0%}", verdict(share >= 0.9)])
        racing.append([name, duration(race["by hand"])])
        for runner, limit in [("unchecked", 0.05), ("checked", 0.10)]:
            excess = race[runner] / race["by hand"] - 1
            racing[-1] += [f"{excess:+.1%}", verdict(excess <= limit)]
    return [streaming, racing]


def launch_table(card):
    bare, ours = card.launch_costs()
    cells = [duration(bare), duration(ours), verdict(ours - bare <= 1e-6)]
    return [["Host time", "cuLaunchKernel", "kp.launch", "At most 1 µs more"], ["launch", *cells]]


def utils_table(card):
    from gpu_utils import race_scan, race_sort

    rows = [["", "Ours", "PyTorch", "Ratio", "Within 1.5x"]]
    for label, race in [("sort 32-bit pairs", race_sort), ("scan int32", race_scan)]:
        ours, theirs = race(card)
        rows.append([label, duration(ours), "not installed with CUDA", "", ""])
        if theirs:
            rows[-1][2:] = [
                duration(theirs),
                f"{ours / theirs:.2f}x",
                verdict(ours <= 1.5 * theirs),
            ]
    return rows


def graph_table(card):
    nodes = 200
    by_hand, ours = card.replay_costs(nodes)
    cells = [duration(by_hand), duration(ours), verdict(ours <= 1.05 * by_hand)]
    heading = ["Graph replay", "Through the driver", "kp.capture_launch", "Within 5%"]
    return [heading, [f"{nodes} launches", *cells]]


def cold_compiles():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"KERNPKG_KERNEL_CACHE_DIR": cache}
        command = [sys.executable, HERE / "gpu_compile.py", *KERNELS]
        return json.loads(subprocess.check_output(command, env=environment))


def compile_table(rounds):
    runs = [cold_compiles() for _ in range(rounds)]
    rows = [["Cold compile", "Ours", "NVRTC", "Share", "Under 25%"]]
    for name in KERNELS:
        ours, theirs = map(min, zip(*(run[name] for run in runs), strict=True))
        share = ours / theirs
        rows.append([name, duration(ours), duration(theirs), f"{share:.1%}", verdict(share < 0.25)])
    return rows


def open_card(options):
    try:
        kp.get_device("cuda:0")
    except kp.Error as error:
        sys.exit(f"This needs a CUDA card, except with `--only compile`: {error}")
    sys.path.append(str(HERE.parent))  # for standin.bare, which calls any driver
    from gpu_measure import Card

    return Card(options.side, options.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--side", type=int, default=8192, help="arrays have its square of elements")
    parser.add_argument("--rounds", type=int, default=7, help="each figure is the best of these")
    options = parser.parse_args()
    os.environ["KERNEL_LIB"] = "kernpkg"

    tables, card = [], open_card(options) if set(options.only) != {"compile"} else None
    if "kernels" in options.only:
        tables += kernel_tables(card)
    if "launch" in options.only:
        tables.append(launch_table(card))
    if "utils" in options.only:
        tables.append(utils_table(card))
    if "graph" in options.only:
        tables.append(graph_table(card))
    if "compile" in options.only:
        tables.append(compile_table(options.rounds))
    title = [machine(), "NVRTC {}.{}".format(*kp.get_cuda_toolkit_version())]
    if card:
        title += [card.device.name, "driver for CUDA {}.{}".format(*kp.get_cuda_driver_version())]
    print("; ".join(title), *map(table, tables), sep="\n\n")


if __name__ == "__main__":
    main()
