"""Each page's examples run, in order, on a small table of clicks."""

import re
import shlex
from datetime import date, timedelta
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]


def examples(page):
    """Not those that need a bucket or a cluster, or that install and benchmark."""
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [
        (language, code)
        for language, code in blocks
        if "://" not in code and (language == "python" or code.startswith("ooc-boost "))
    ]


def clicks(seed, day=None):
    random = np.random.default_rng(seed)
    price, age, city = (
        random.random(200),
        random.integers(18, 80, 200),
        random.choice([*"abcde"], 200),
    )
    clicked = random.random(200) < 0.7 - price / 2 + (city == "a") * 0.3 - (age > 50) * 0.2
    columns = {"id": 200 * seed + np.arange(200), "price": price, "age": age, "city": city}
    return columns | {"clicked": clicked} | ({} if day is None else {"day": [day] * 200})


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_examples_run(page, folder_of, cli, tmp_path, monkeypatch):
    days = [date(2025, 6, 1) + timedelta(number) for number in range(30)]
    files = {f"events/day={day}/0.parquet": clicks(day.day) for day in days}
    later = {"holdout/0.parquet": clicks(31, days[-1]), "today.parquet": clicks(32, days[-1])}
    monkeypatch.chdir(folder_of(files | later, tmp_path))
    names = {}
    for language, code in examples(page):
        if language == "python":
            if page == "README.md":  # Its two examples are alternatives.
                Path("events.store").rename("first.store")
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            done = cli(
                *shlex.split(
                    line.replace("--rounds 2000", "--rounds 5").replace("--memory-limit 1GiB", "")
                )[1:]
            )
            assert done.status == 0, done.err
    plt.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", (ROOT / page).read_text()):
        text = ((ROOT / page).parent / target if target else ROOT / page).read_text()
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
        ]
