"""Each page's examples run, in order, on a small table of clicks."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tests.docs import tutorial
from tests.examples import ROOT, commands, examples
from tests.install.clicks import write_clicks

PAGES = ["README.md", *(str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("docs/**/*.md")))]


NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def test_the_tutorial_prints_and_draws_what_it_shows(cli, tmp_path, monkeypatch):
    def run_command(*arguments):
        done = cli(*arguments)
        assert done.status == 0, done.err
        return done.out

    monkeypatch.chdir(tmp_path)
    page = tutorial.PAGE.read_text()
    fresh = tutorial.with_fresh_output(page, run_command)
    plt.close("all")
    assert NUMBER.sub("0", fresh) == NUMBER.sub("0", page)
    found, shown = ([*map(float, NUMBER.findall(text))] for text in (fresh, page))
    assert found == pytest.approx(shown, rel=0.02)
    drawn = {picture.name for picture in tmp_path.glob("*.png")}
    assert drawn == set(re.findall(r"\]\(tutorial/(.+)\)", page))


@pytest.mark.usefixtures("mlflow_folder")
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and ROOT / p != tutorial.PAGE])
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
        path = (ROOT / page).parent / target if target else ROOT / page
        text = path.read_text(errors="replace")  # It may be a picture.
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
        ]
