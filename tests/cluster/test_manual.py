"""The docs' examples that have a URL or a scheduler's address run, against servers on loopback.

They are the blocks that `tests.examples.examples` leaves out for that reason. A page's blocks run
in order, beside the table of clicks and a `model.json`. They can read these:

    s3://logs/events/, s3://logs/today/   Parquet files
    s3://lake/events                      a Delta table of two versions
    load_catalog(...).load_table(...)     an Iceberg table
"""

import re
import secrets
from types import SimpleNamespace
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

import ooc_boost as ob
from tests.buckets import Bucket
from tests.examples import ROOT, commands
from tests.install.clicks import clicks, write_clicks
from tests.lakehouse import DeltaLake, Iceberg

PAGES = ["README.md", *(str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("docs/**/*.md")))]
_ADDRESS = re.compile(r"""[\w+]*://[^\s'"]*""")
_CATALOG = "https://catalog.example.com"


def remote_examples(page):
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [
        (language, code)
        for language, code in blocks
        if "://" in code and (language == "python" or code.startswith("ooc-boost "))
    ]


def on_loopback(code, bucket, scheduler):
    """Replaces every address, and fails on one that has no stand-in, before anything runs."""

    def stand_in(match):
        url = urlsplit(match[0])
        if url.scheme == "s3":
            return bucket.url(url.netloc + url.path)
        if url.scheme == "tcp":
            return scheduler
        assert match[0] == _CATALOG, f"Nothing on loopback stands in for {match[0]}."
        return "unused"  # By the `catalog` fixture.

    return _ADDRESS.sub(stand_in, code)


@pytest.fixture
def bucket(gateway, tmp_path):
    """Each of the examples' buckets is a folder in this one."""
    bucket = Bucket(gateway.port, secrets.token_hex(8))
    bucket.put("logs/events/0.parquet", clicks(1))
    bucket.put("logs/today/0.parquet", clicks(2))
    table = DeltaLake(tmp_path / "delta", clicks(3))
    table.append(clicks(4))
    for file in table.path.rglob("*.*"):
        key = f"lake/events/{file.relative_to(table.path)}"
        bucket.client.put_object(Bucket=bucket.name, Key=key, Body=file.read_bytes())
    return bucket


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    """Has pyiceberg give a table on the disk, and ask no server."""
    catalog = SimpleNamespace(load_table=lambda _: Iceberg(tmp_path / "iceberg", clicks(5)).table)
    monkeypatch.setattr("pyiceberg.catalog.load_catalog", lambda *_, **__: catalog)


def test_the_examples_are_found():
    languages = {language for page in PAGES for language, _ in remote_examples(page)}
    assert languages == {"python", "sh"}


@pytest.mark.usefixtures("catalog")
@pytest.mark.parametrize("page", [page for page in PAGES if remote_examples(page)])
def test_the_remote_examples_run(page, workers, loopback, bucket, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks()
    ob.train({}, pa.table(clicks(1)), 1, label="clicked", exclude=["id"]).save_model("model.json")
    workers(1)
    names = {}
    for language, example in remote_examples(page):
        code = on_loopback(example, bucket, loopback.address)
        if language == "python":
            exec(code, names)
            continue
        for arguments in commands(code):
            done = cli(*arguments)
            assert done.status == 0, done.err
