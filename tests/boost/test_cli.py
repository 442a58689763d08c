import json
import os
import pty
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from bench_data.tables import write_table

COMMAND = [sys.executable, "-m", "ooc_boost"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_table(tmp_path / "train.parquet", "mixed", 4000, 10)
    write_table(tmp_path / "test.parquet", "mixed", 2000, 10, seed=1)
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_from_parquet_to_predictions(cli, folder):
    assert (
        cli("build", "train.parquet", "-o", "s", "--label", "label", "--exclude", "x0").status == 0
    )
    facts = json.loads(cli("info", "s", "--json").out)
    assert (facts["format_version"], facts["rows"], facts["blocks"]) == (2, 4000, 1)
    assert [f["kind"] for f in facts["features"][:4]] == [
        "number",
        "number",
        "timestamp",
        "category",
    ]
    assert "x9" in cli("info", "s").out

    options = [
        "--valid",
        "test.parquet",
        "--metric",
        "auc",
        "--early-stopping-rounds",
        3,
        "-p",
        "lambda=2",
    ]
    trained = cli(
        "train", "s", "-o", "m.json", *options, "--report", "run.json", "--scratch", "scratch"
    )
    report, facts = (
        json.loads((folder / "run.json").read_text()),
        json.loads(cli("info", "m.json", "--json").out),
    )
    assert "binary:logistic" in trained.err
    assert "valid-auc" in trained.err
    assert "\x1b" not in trained.err
    assert report["rounds"] == facts["rounds"] + 3 < 100
    assert {"build", "prepare", "boost"} <= set(report["seconds"])
    scores = json.loads(cli("evaluate", "m.json", "test.parquet", "--metric", "auc", "--json").out)
    assert scores == {"auc": max(report["history"]["valid"]["auc"])}

    direct = ["train", "train.parquet", "--label", "label", "--exclude", "x0", "-o", "direct.json"]
    assert cli(*direct, *options, "--scratch", "scratch").status == 0
    assert (folder / "direct.json").read_bytes() == (folder / "m.json").read_bytes()
    assert not list((folder / "scratch").iterdir())

    assert (
        cli(
            "predict", "m.json", "test.parquet", "-o", "p.parquet", "--keep", "x0", "--quiet"
        ).status
        == 0
    )
    written = pq.read_table("p.parquet")
    assert written.column_names == ["x0", "prediction", "predicted_class"]
    assert (
        written["prediction"].to_pylist()
        == ob.load_model("m.json").predict("test.parquet").tolist()
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("absent.parquet --label label", 1, "absent.parquet"),
        ("train.parquet", 2, "--label"),
        ("train.parquet --label lable", 1, "Did you mean 'label'"),
        ("train.parquet --label x0", 1, "--drop-missing-labels"),
        ("train.parquet --label label --weight x0", 1, "negative"),
        (
            "train.parquet --label x1 --drop-missing-labels --objective binary:logistic",
            1,
            "needs two classes",
        ),
        ("train.parquet --label label -p max_dept=3", 2, "Did you mean 'max_depth'"),
        ('train.parquet --label label -p max_categories={"typo":3}', 2, "'typo'"),
        ("train.parquet --label label -p eta", 2, "NAME=VALUE"),
        ("train.parquet --label label --valid absent", 1, "absent"),
        (
            "train.parquet --label label --report test.parquet --valid test.parquet",
            1,
            "also an input",
        ),
        ("train.parquet --label label --report no/where.json", 1, "does not exist"),
        ("train.parquet --label label --memory-limit 10MiB", 1, "needs a memory limit of"),
    ],
)
def test_bad_input_gets_one_message_before_any_long_work(arguments, status, message, cli, folder):
    (folder / "m.json").write_text("old")
    outcome = cli("train", "-o", "m.json", *arguments.split())
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err.splitlines()[-1]
    assert "Building:" not in outcome.err
    assert (folder / "m.json").read_text() == "old"


def test_names_cannot_steer_the_terminal(cli, parquet_of, tmp_path):
    source = parquet_of({"[red]\x1b[2J": [1, 2], "y": [0, 1]})
    assert cli("build", source, "-o", tmp_path / "s", "--label", "y").status == 0
    assert "[red]\\x1b[2J" in cli("info", tmp_path / "s").out


@pytest.mark.parametrize("command", [[], ["train"]])
def test_help_imports_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Usage" in done.stdout
    assert not {"numba", "pyarrow", "zarr"} & {
        line.split("|")[-1].strip() for line in done.stderr.splitlines()
    }


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_gets_a_bar_and_an_interrupt_cleans_up(stop, folder):
    ours, theirs = pty.openpty()
    arguments = (
        "train train.parquet --label label -o m.json --rounds 99999 --metric auc --scratch scratch"
    )
    with subprocess.Popen(
        COMMAND + arguments.split(),
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        shown = b""
        while b"left, train-auc: " not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(stop)
        try:
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert ob.load_model("m.interrupted.json").num_boosted_rounds() > 0
    assert b"finished rounds as 'm.interrupted.json'" in os.read(ours, 1 << 16)
    os.close(ours)
    assert b"\x1b[" in shown
    assert sorted(path.name for path in folder.rglob("*")) == [
        "m.interrupted.json",
        "scratch",
        "test.parquet",
        "train.parquet",
    ]


def test_a_second_run_compiles_nothing(folder):
    arguments = [
        *COMMAND,
        "train",
        "train.parquet",
        "--label",
        "label",
        "-o",
        "m.json",
        "--rounds",
        "2",
    ]
    subprocess.run(arguments, check=True, capture_output=True)
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    trace = subprocess.run(
        arguments, env=environment, check=True, capture_output=True, text=True
    ).stdout
    assert "data loaded" in trace
    assert "data saved" not in trace


def test_a_glob_that_the_shell_expanded_after_valid_is_not_trained_on(cli, folder):
    write_table(folder / "more.parquet", "mixed", 100, 10, seed=2)
    options = "--label", "label", "--rounds", 1, "-o", "m.json"
    expanded = "--valid", "test.parquet", "more.parquet"
    for words in (("train.parquet", *expanded), (*expanded, "train.parquet")):
        outcome = cli("train", *words, *options)
        assert (outcome.status, "'more.parquet' would be trained on" in outcome.err) == (2, True)
    assert cli("train", "--valid", "test.parquet", "train.parquet", *options).status == 0
    assert cli("train", "train.parquet", "more.parquet", *expanded[:2], *options).status == 0


def test_a_base_margin_may_be_any_spelling_of_a_number(cli, folder):
    cli("train", "train.parquet", "--label", "label", "--rounds", 1, "-o", "m.json")
    scores = {
        cli("evaluate", "m.json", "test.parquet", "--base-margin", number).out
        for number in ("1", "+1.", "1e+0", ".1E1")
    }
    assert len(scores) == 1
    assert scores.pop().startswith("logloss")
