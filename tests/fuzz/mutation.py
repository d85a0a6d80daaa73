"""Small random changes, most of them to what parsers tend to trip over."""

ODD_TEXTS = [*"\0\t\n \"',=-+.%\\`é²٣İ\udc80\ud800😀", "", "-0", "1e9", "9" * 20, "9" * 5000]
EDGES = [0, 1, 2, 3, 4, 7, 8, 16, 255, *(2**n + k for n in (15, 31, 32, 63, 64) for k in (-1, 0))]
ODD_VALUES = [None, True, -1, 1.5, float("nan"), "", "\0", "\udc80", b"x", [], {}, (), [[]], object]


def mutated(random, text, words=()):
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randint(0, len(text))
        removed = random.choice([0, 0, 1, 2, len(text)])
        start = random.randint(0, len(text))
        added = random.choice([random.choice([*ODD_TEXTS, *words]), text[start : start + 4], ""])
        text = text[:at] + added + text[at + removed :]
    return text
