import random
import re

import pytest

from talentry.tools.docstrings import split_docstring

GOOGLE = """Read a balance.

Args:
    card (str): Its number,
        without spaces.
    day: When: as a date.

Returns:
    card: The same card.

Ask the holder first."""
NUMPY = """Read a balance.

Parameters
----------
card : str
    Its number,
    without spaces.

day
    When: as a date.

Returns
-------
card : str
    The same card.

Ask the holder first."""
SPHINX = """Read a balance.

:param str card: Its number,
    without spaces.
:param day: When: as a date.
:type day: date

:returns: The same card.

Ask the holder first."""


@pytest.mark.parametrize(("text", "rest"), [(GOOGLE, "Returns:"), (NUMPY, "Returns"), (SPHINX, ":returns")])
def test_only_the_parameters_are_taken_out(text, rest):
    description, entries = split_docstring(text, {"card", "day"})
    assert description == "Read a balance.\n\n" + text[text.index(rest) :]
    assert [entry.description(True) for entry in entries.values()] == [
        "Its number,\nwithout spaces.",
        "When: as a date.",
    ]


@pytest.mark.parametrize(
    ("text", "rest", "entry"),
    [
        ("Args:\n    a: First.\n    gone: Old.\n    Give both.", "Args:\n    gone: Old.\n    Give both.", "First."),
        ("Args:\na: First.\n\nNote: Ask.", "Note: Ask.", "First."),
        ("Add.\nArgs:\n  - `a`: First.\nNever twice.", "Add.\nNever twice.", "First."),
        ("Parameters\n----------\na : {'x', 'y'}\n    Mode.\n\nNever twice.", "Never twice.", "Mode. ({'x', 'y'})"),
        ("Parameters\n----------\na, b : The sides.", "", "The sides."),
    ],
)
def test_docstrings_as_people_type_them(text, rest, entry):
    description, entries = split_docstring(text, {"a", "b"})
    assert (description, entries["a"].description(True)) == (rest, entry)


def test_no_word_is_lost():
    draw = random.Random(0)
    forms = ["", "Args:", "Parameters", "-----", "Returns:", "a: W", "a (W): W", "b : W", "c: W", ":param a: W", "W"]
    forms += [":type b: W", "a"]
    for _ in range(2000):
        lines = [" " * draw.choice([0, 0, 4, 8]) + draw.choice(forms) for _ in range(10)]
        text = re.sub("W", lambda found: f"w{found.start()}", "\n".join(lines))
        description, entries = split_docstring(text, {"a", "b"})
        assert set(re.findall(r"w\d+", f"{description} {entries}")) == set(re.findall(r"w\d+", text)), text
