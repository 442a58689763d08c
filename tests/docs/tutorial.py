"""Runs the tutorial's examples. As a program, it also rewrites their output and the pictures."""

import contextlib
import io
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.examples import ROOT, commands

PAGE = ROOT / "docs/tutorial.md"
PICTURES = ROOT / "docs/tutorial"
# An example, and any block of text that directly follows it, which is what it prints.
_STEP = re.compile(
    r"```(python\n|sh\n(?=ooc-boost ))(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.DOTALL
)


def with_fresh_output(page, run_command):
    """Runs every example in the current folder, and returns the page with what they printed."""
    names = {}

    def rerun(step):
        language, code, _ = step.groups()
        if language == "sh\n":
            printed = "".join(run_command(*arguments) for arguments in commands(code))
        else:
            with contextlib.redirect_stdout(io.StringIO()) as out:
                exec(code, names)
            printed = out.getvalue()
        return f"```{language}{code}```\n" + (f"\n```text\n{printed}```\n" if printed else "")

    return _STEP.sub(rerun, page)


def main():
    def run_command(*arguments):
        return subprocess.check_output([sys.executable, "-m", "ooc_boost", *arguments], text=True)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        PAGE.write_text(with_fresh_output(PAGE.read_text(), run_command))
        PICTURES.mkdir(exist_ok=True)
        for picture in Path().glob("*.png"):
            shutil.copy(picture, PICTURES)


if __name__ == "__main__":
    main()
