"""Runs pytest on a build with sanitizers, or on the newest LLVM. Other arguments are pytest's."""

import argparse
import subprocess
import sys

from tools import sanitizer_reports
from tools.other_builds import Build


def passes(build: Build, arguments: list[str]) -> bool:
    """Whether the Python of these arguments ends well on `build`, with no sanitizer's report."""
    environment = build.make()
    reports = build.folder / "reports"
    environment |= sanitizer_reports.collect_in(reports) if build.is_sanitized else {}
    status = subprocess.run([sys.executable, *arguments], env=environment).returncode
    return (not build.is_sanitized or sanitizer_reports.is_clean(reports)) and status == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sanitized", action="store_true")
    parser.add_argument("--newest-llvm", action="store_true")
    options, others = parser.parse_known_args()
    if not (options.sanitized or options.newest_llvm):
        parser.error("give --sanitized, --newest-llvm or both")
    # Python's handler of crashes would hide their place from the sanitizer's.
    own = ["--sanitized", "-p", "no:faulthandler"] if options.sanitized else []
    arguments = ["-m", "pytest", *own, *others]
    sys.exit(not passes(Build(options.sanitized, options.newest_llvm), arguments))
