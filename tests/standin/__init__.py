"""A strict stand-in for the CUDA driver, so that the CUDA back end can be tested with no GPU.

Tests get this module from the `standin` fixture, and scripts import it. docs/testing.md says what
the stand-in refuses, and what it cannot show.
"""

from .control import (
    allocations,
    calls,
    count,
    fail,
    live,
    nvrtc_options,
    pending,
    reset,
    take_refusals,
)

__all__ = [
    "allocations",
    "calls",
    "count",
    "fail",
    "live",
    "nvrtc_options",
    "pending",
    "reset",
    "take_refusals",
]
