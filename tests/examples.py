"""The code blocks of the docs. Only the standard library, since the install check has no more."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page):
    """Not those that need a bucket or a cluster, or that install and benchmark."""
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [
        (language, code)
        for language, code in blocks
        if "://" not in code and (language == "python" or code.startswith("ooc-boost "))
    ]


def commands(code):
    """The arguments of each `ooc-boost` line."""
    return [shlex.split(line)[1:] for line in code.replace("\\\n", "").splitlines()]
