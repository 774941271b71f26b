"""mypy, in strict mode, finds each mistake in typed_program.py, and nothing else."""

import re
import subprocess
import sys

from tests.support import ROOT

PROGRAM = ROOT / "tests" / "typed_program.py"


def test_each_mistake_is_an_error_and_the_rest_passes():
    lines = enumerate(PROGRAM.read_text(encoding="utf-8").splitlines(), 1)
    expected = {(str(number), found[1]) for number, line in lines if (found := re.search(r"# error: (\S+)", line))}
    done = subprocess.run([sys.executable, "-m", "mypy", "--strict", PROGRAM], cwd=ROOT, capture_output=True, text=True)
    assert set(re.findall(r":(\d+): error: .*\[(\S+)\]$", done.stdout, re.MULTILINE)) == expected, done.stdout
    assert len(expected) > 10
