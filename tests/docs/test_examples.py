"""Each page's examples run, in order, on a small table of clicks."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tests.examples import ROOT, commands, examples
from tests.install.clicks import write_clicks

PAGES = ["README.md", *(str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks()
    names = {}
    for language, code in examples(page):
        if language == "python":
            if page == "README.md":  # Its two examples are alternatives.
                Path("events.store").rename("first.store")
            exec(code.replace('"events.store", 300)', '"events.store", 5)'), names)
            continue
        # The limit would count all of the test's process.
        code = code.replace("--rounds 2000", "--rounds 5").replace("--memory-limit 1GiB", "")
        for arguments in commands(code):
            done = cli(*arguments)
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
