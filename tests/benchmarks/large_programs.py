"""Programs that are large in one way each. Every function here takes a size and gives the text of
a module whose kernel is `main(x, y)`, on two float arrays of one length.

They use so little of the language that they also run as plain Python.
"""

import math
import textwrap

PROGRAMS = {}


def program(size):
    """`size` is large for a program that people write or generate. Four times it is in limits."""

    def register(function):
        function.size = size
        PROGRAMS[function.__name__] = function
        return function

    return register


def kernel(lines, before=()):
    body = textwrap.indent("\n".join(["i = kp.tid()", "v = x[i]", *lines, "y[i] = v"]), " ")
    header = ["@kp.kernel", "def main(x: kp.array[float], y: kp.array[float]):"]
    return "\n".join([*before, *header, body, ""])


def function(name, *lines):
    return "\n ".join([f"@kp.func\ndef {name}(v: float):", *lines])


def number(k):
    """Between 0.25 and 0.75, and seldom the same, so that nothing is shared or folded."""
    return round(0.25 + (k * 0.618034) % 0.5, 6)


def step(k, value="v"):
    """It neither grows nor forgets where it started."""
    return f"{number(k)} - {value} * {round(1 - number(k) / 4096, 7)}"


def nest(headers, body, after=None):
    lines = [" " * depth + line for depth, header in enumerate(headers) for line in header]
    lines += [" " * len(headers) + line for line in body]
    return lines + [" " * depth + after(depth) for depth in reversed(range(len(headers))) if after]


@program(2000)
def statements(n):
    return kernel(f"v = {step(k)}" for k in range(n))


@program(1000)
def variables(n):
    lines = [f"t{k + 1} = {step(k, f't{k}')} + t{k // 2} * 1e-4" for k in range(n)]
    return kernel(["t0 = v", *lines, f"v = t{n}"])


@program(500)
def library_calls(n):
    return kernel(f"v += kp.sin(v * {number(k)}) * 1e-3" for k in range(n))


@program(480)
def terms(n):
    return kernel(["v = " + " + ".join(f"(v - {number(k)}) * v" for k in range(n))])


@program(100)
def conditions(n):
    test = " and ".join(f"x[(i + {k}) % len(x)] < {2 + number(k)}" for k in range(n))
    return kernel([f"if {test}:", " v *= v"])


@program(140)
def elif_arms(n):
    arms = [f"{'el' if k else ''}if v < {(k + 1) / n}:\n v = kp.sin({step(k)})" for k in range(n)]
    return kernel(arms)


@program(200)
def branches(n):
    return kernel(f"if x[i] < {number(k)}:\n v += kp.sin({step(k)}) * 1e-3" for k in range(n))


@program(125)
def early_returns(n):
    exits = [f"if v < {(k + 1) / n}:\n y[i] = {step(k)}\n return" for k in range(n)]
    return kernel(exits)


@program(125)
def breaks(n):
    exits = [
        f" if x[i] < {(k + 1) / n} - float(j) - 0.5:\n  break\n v = {step(k)}" for k in range(n)
    ]
    return kernel(["for j in range(len(x) % 3):", *exits])


@program(20)
def nested_branches(n):
    headers = [[f"v = kp.sin({step(k)})", f"if x[i] > {k / n}:"] for k in range(n)]
    return kernel(nest(headers, ["v *= v"], lambda k: f"v = {step(k)}"))


@program(4)
def nested_loops(n):
    headers = [[f"for j{k} in range(len(x) % 2):"] for k in range(n)]
    return kernel(nest(headers, ["v = kp.sin(v)"], lambda k: f"v = v * v * {number(k)} + 0.1"))


@program(4)
def nested_short_loops(n):
    headers = [[f"for j{k} in range(2):"] for k in range(n)]
    return kernel(nest(headers, ["v += kp.sin(v) * 1e-4"]))


@program(100)
def loops(n):
    loop = "for j in range(len(x) % 3):\n v += kp.sin({}) * 1e-3"
    return kernel(loop.format(step(k)) for k in range(n))


@program(80)
def call_depth(n):
    chain = [function(f"f{k + 1}", f"return f{k}({step(k)})") for k in range(n)]
    return kernel([f"v = f{n}(v)"], [function("f0", "return v * v"), *chain])


@program(4)
def call_tree(n):
    tree = [function(f"f{k + 1}", f"return f{k}(f{k}(v))") for k in range(n)]
    return kernel([f"v = f{n}(v)"], [function("f0", f"return {step(0)}"), *tree])


@program(200)
def functions(n):
    defined = [function(f"f{k}", f"return {step(k)}") for k in range(n)]
    return kernel((f"v = f{k}(v)" for k in range(n)), defined)


@program(2000)
def unrolled_trips(n):
    loops = [f"for a in range({n // 50}):", " for b in range(50):"]
    return kernel([*loops, "  v = kp.static(1 / (1 + a + b)) - v * 0.9999"])


@program(200)
def live_variables(n):
    """Each of n branches changes one of n variables."""
    lines = [f"t{k} = {step(k)}" for k in range(n)]
    lines += [f"if v < {number(k)}:\n t{k} = kp.sin(t{k * 7 % n})" for k in range(n)]
    return kernel([*lines, *(f"v += t{k} * 1e-3" for k in range(n))])


@program(200)
def carried_variables(n):
    """A value takes n trips to go through them all."""
    lines = [f"t{k} = float({number(k)})" for k in range(n)]
    trip = [f" t{k} = {step(k, f't{k + 1}')}" for k in range(n - 1)]
    loop = [f"for j in range(len(x) + {n}):", *trip, f" t{n - 1} = v * v"]
    return kernel([*lines, *loop, "v = t0"])


@program(200)
def neighbours(n):
    return kernel(f"v += x[kp.min(i + {k}, len(x) - 1)] * {number(k)}" for k in range(n))


@program(200)
def gathers(n):
    return kernel(f"v += x[(i * {k + 2}) % len(x)] * {number(k)}" for k in range(n))


@program(200)
def uniform_loads(n):
    return kernel(f"v += x[{k} % len(x)] * {number(k)}" for k in range(n))


@program(100)
def updates(n):
    return kernel(f"y[i] = v\nif x[i] < {number(k)}:\n y[i] += v\nv = y[i] * 0.6" for k in range(n))


@program(1000)
def index_chain(n):
    chain = [f"j = kp.max(j + {1 - 2 * (k % 2)}, {-k})" for k in range(n)]
    return kernel(["j = i", *chain, "v *= x[j % len(x)]"])


@program(100)
def view_chain(n):
    return kernel(["a = x", *["a = a[0 : len(x)]"] * n, "v *= a[i]"])


@program(1024)
def table(n):
    entries = ", ".join(str(number(k)) for k in range(n))
    return kernel([f"v *= TABLE[i * 7 % {n}]"], [f"TABLE = kp.types.vector({n}, float)({entries})"])


@program(500)
def tuple_items(n):
    entries = ", ".join(str(number(k)) for k in range(n))
    return kernel(["for c in ITEMS:", " v = c - v"], [f"ITEMS = ({entries},)"])


@program(100_000)
def string(n):
    return kernel(["if v > 2.0:", f" print('{'a' * n}')"])


@program(4096)
def matrix(n):
    side = math.isqrt(n)
    lines = ["m = M(v)", "m = m @ m", "v = m[i % 2, 1]"]
    return kernel(lines, [f"M = kp.types.matrix(({side}, {side}), float)"])


@program(16)
def small_matrices(n):
    fill = ["for r in range(6):", " for c in range(6):", "  m[r, c] = v * float(r * 6 + c) * 0.01"]
    lines = ["m = M(v)", *fill, "a = m", *["a = a @ a * 0.1 + m"] * n, "v = a[1, 1]"]
    return kernel(lines, ["M = kp.types.matrix((6, 6), float)"])


@program(200)
def struct_members(n):
    members = "".join(f"\n m{k}: float" for k in range(n))
    lines = ["s = S()", *(f"s.m{k} = {step(k)}" for k in range(n)), "if v < 0.5:", " s = S()"]
    lines += [f"v += s.m{k} * 1e-3" for k in range(n)]
    return kernel(lines, [f"@kp.struct\nclass S:{members}"])


@program(4)
def struct_depth(n):
    """Each level holds two of the one below."""
    levels = [f"@kp.struct\nclass S{k + 1}:\n a: S{k}\n b: S{k}" for k in range(n)]
    lines = [f"s = S{n}()", "if v < 0.5:", f" s{'.a' * n}.v = v", f"v += s{'.a' * n}.v"]
    return kernel(lines, ["@kp.struct\nclass S0:\n v: float", *levels])


@program(50)
def arguments(n):
    names, values = [f"a{k}" for k in range(n)], [step(k) for k in range(n)]
    header = f"@kp.func\ndef f({', '.join(f'{name}: float' for name in names)}):"
    body = "".join(f"\n a0 += kp.sin({name}) * 1e-3" for name in names)
    return kernel([f"v = f({', '.join(values)})"] * 2, [f"{header}{body}\n return a0"])


@program(16384)
def local_array(n):
    fill = [f"a = kp.zeros({n}, dtype=float)", f"for j in range({n}):", " a[j] = v * float(j % 5)"]
    return kernel([*fill, f"v += a[i * 31 % {n}]"])


@program(50)
def local_arrays(n):
    use = "a{0} = kp.zeros(4, dtype=float)\na{0}[i % 4] = v\nv = {1} + a{0}[1] * 1e-3"
    return kernel(use.format(k, step(k)) for k in range(n))
