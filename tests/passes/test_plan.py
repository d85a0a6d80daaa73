"""What the compiler tells the runtime about a kernel's arrays and width."""

import pytest

from language.support import define

HELPERS = """
@kp.func
def try_lock(lock: kp.array[int]):
    return kp.atomic_cas(lock, 0, 0, 1) == 0
"""


def plan_of(body):
    header = "def k(a: kp.array[int], b: kp.array[int], m: kp.array2d[int], n: int):"
    lines = "".join(f"\n    {line}" for line in body.splitlines())
    return define(f"{HELPERS}\n@kp.kernel\n{header}{lines}")["k"]._plan({"cpu_simd_width": 8})


@pytest.mark.parametrize(
    ("body", "sharing"),
    [
        ("a[i] += 1", "own"),
        ("b[i] = kp.atomic_exch(a, i, a[i] + 1)", "own"),
        ("a[0] += b[i]", "register"),
        ("a[n + 1] += 1; a[0] -= i", "register"),
        ("a[b[i]] += 1", "buffer"),
        ("a[i] += 1; a[i + 1] += 1", "buffer"),
        ("b[i] = kp.atomic_add(a, 0, 1)", "none"),
        ("a[0] += 1; b[i] = a[1]", "none"),
        ("a[0] += 1; a[1] = 2", "none"),
        ("a[0] += 1; kp.atomic_max(a, 1, i)", "none"),
        ("kp.atomic_exch(a, 0, i)", "none"),
        ("(a if i > n else b)[i] += 1", "none"),
    ],
)
def test_sharing_of_an_array_with_atomics(body, sharing):
    use = plan_of(f"i = kp.tid()\n{body}")["uses"]["a"]
    assert (use["atomic"], use["sharing"]) == (True, sharing)


@pytest.mark.parametrize(
    ("body", "sharing", "own_element"),
    [
        ("m[i, j] += 1", "own", True),
        ("m[j, i] += 1", "own", False),
        ("m[i, j] += 1; m[j, i] += 1", "buffer", False),
        ("m[i, i] += 1", "buffer", False),
    ],
)
def test_an_element_is_a_threads_own_only_if_every_axis_picks_it(body, sharing, own_element):
    use = plan_of(f"i, j = kp.tid()\n{body}")["uses"]["m"]
    assert (use["sharing"], use["own_element"]) == (sharing, own_element)


def test_reads_and_writes_are_traced_through_loops_and_views():
    uses = plan_of("row = m[0]\nfor k in range(n):\n    row[k] = b[k]\n    row = a")["uses"]
    effects = {name: (use["read"], use["written"]) for name, use in uses.items()}
    assert effects == {"a": (0, 1), "b": (1, 0), "m": (0, 1), "n": (0, 0)}


@pytest.mark.parametrize(
    ("body", "width"),
    [
        ("while kp.atomic_cas(a, 0, 0, 1) != 0:\n    pass", 1),
        ("while not try_lock(a):\n    pass", 1),
        ("for k in range(n):\n    if kp.atomic_exch(a, 0, 1) == 0:\n        break", 1),
        ("old = 0\nwhile old < n:\n    old = kp.atomic_add(a, 0, 0)", 1),
        ("for k in range(kp.atomic_add(a, 0, 1)):\n    m[0, k] = k", 8),
        ("for k in range(n):\n    m[0, k] = kp.atomic_add(a, 0, 1)", 8),
    ],
)
def test_a_kernel_that_may_wait_is_scalar_and_defers_nothing(body, width):
    plan = plan_of(f"{body}\nb[0] += 1")
    assert plan["width"] == width
    assert plan["uses"]["b"]["sharing"] == ("none" if width == 1 else "register")
