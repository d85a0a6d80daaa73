"""Has every process write its sanitizers' reports to one folder, so that none goes unseen because
a test expected the process to fail, or never looked."""

import shutil
import sys
from pathlib import Path

ADDRESS_OPTIONS = [
    "halt_on_error=0",  # one run shows every fault
    "detect_leaks=0",  # Python does not free everything at exit
    "allocator_may_return_null=1",  # tests ask for more than there is
    "alloc_dealloc_mismatch=0",  # between the C++ runtimes that other packages link in
    "malloc_context_size=8",
    "quarantine_size_mb=64",
    "handle_abort=1",
    "handle_sigill=1",
]
# A refused allocation is logged too.
HARMLESS = "WARNING: AddressSanitizer failed to allocate"


def collect_in(folder: Path) -> dict[str, str]:
    """Empties the folder, and gives the variables that send reports there."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    log = f"log_path='{folder.resolve() / 'report'}'"
    return {
        "ASAN_OPTIONS": ":".join([*ADDRESS_OPTIONS, log]),
        "UBSAN_OPTIONS": f"print_stacktrace=1:{log}",
        "PYTHONMALLOC": "malloc",  # Python's own pools would hide a use after free
    }


def is_clean(folder: Path) -> bool:
    """Prints the reports, if there are any."""
    logs = {path: path.read_text(errors="replace") for path in sorted(folder.iterdir())}
    reports = [path for path in logs if any(HARMLESS not in x for x in logs[path].splitlines())]
    for path in reports:
        print(f"{path}:\n{logs[path]}", file=sys.stderr)
    print(f"{len(reports)} processes had sanitizer reports")
    return not reports
