"""s3:// sources and stores, against moto's server on loopback."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc_boost as ob
from tests.buckets import SECRET, Bucket
from tests.store_format import chunks_in, read_with_zarr


def test_a_bucket_serves_every_command_and_its_password_is_kept_nowhere(gateway, cli, tmp_path):
    bucket = Bucket(gateway.port, "events")
    for key in ("t/_SUCCESS", "t/k=a_$folder$", "t/k=a/"):
        bucket.put(key)
    bucket.put("t/_temporary/0.parquet", {"x": [9], "y": [9]})
    bucket.put("t/k=a/000000_0", {"x": [1], "y": [0]})
    bucket.put("t/k=b%2Fc d/0.parquet", {"x": [2], "y": [4]})
    store, model, scores = (tmp_path / name for name in ("store", "m.json", "p.parquet"))
    outcomes = [cli("build", bucket.url("t/"), "-o", store, "--label", "y")]
    bucket.put("t/k=e/0.parquet", {"x": [3], "y": [8]})
    outcomes += [
        cli("build", bucket.url("t"), "-o", store, "--label", "y", "--append"),
        cli("train", store, "-o", model, "--valid", bucket.url("t/k=*/0*"), "-p", "lambda=0"),
        cli("predict", model, bucket.url("t/k=b%2Fc d"), "-o", scores, "--keep", "k"),
        cli("evaluate", model, bucket.url("t/k=e/0.parquet")),
    ]
    assert [outcome.status for outcome in outcomes] == [0] * 5
    assert read_with_zarr(ob.open_store(store)) == {"x": [1, 2, 3], "k": ["a", "b/c d", "e"]}
    assert pq.read_table(scores).to_pylist() == [
        {"k": "b/c d", "prediction": pytest.approx(4, abs=1e-3)}
    ]
    np.testing.assert_allclose(float(outcomes[-1].out.split()[1]), 0, atol=1e-3)
    bucket.put("t/k=a/000000_0", {"x": [5], "y": [0]})
    outcomes.append(cli("build", bucket.url("t"), "-o", store, "--label", "y", "--append"))
    assert "changed: 's3://events/t/k=a/000000_0'" in outcomes[-1].err
    assert SECRET not in repr(outcomes) + (store / "zarr.json").read_text()


def test_what_is_wrong_with_a_url_is_named(gateway, store_of):
    bucket = Bucket(gateway.port, "faults")
    bucket.put("delta/_delta_log/0.json")
    bucket.put("delta/k=1/0.parquet", {"x": [1], "y": [0]})
    bucket.put("empty.parquet")
    cases = {
        bucket.url("absent"): "no file or folder 's3://faults/absent'",
        bucket.url("delta/k=1"): "'s3://faults/delta' is a Delta Lake table",
        bucket.url("empty.parquet"): "'s3://faults/empty.parquet' as Parquet",
        bucket.url("a") + "&colour=red": "Cannot open the URL 's3://faults/a'.*colour",
        f"nothing://user:{SECRET}@127.0.0.1/a": "Cannot open the URL 'nothing://127.0.0.1/a'",
    }
    for url, message in cases.items():
        with pytest.raises(ob.OocBoostError, match=message) as raised:
            store_of(url)
        assert SECRET not in str(raised.value)


def clicks(rows, seed=0):
    x, noise = np.random.default_rng(seed).random((2, rows))
    return {"x": x, "k": (x * 7).astype(int).astype(str), "day": np.arange(rows), "y": x > noise}


def test_a_store_at_a_url_serves_every_command_as_a_local_one(
    gateway, cli, parquet_of, tune, tmp_path
):
    tune(block_size=1024)
    bucket, sources = (
        Bucket(gateway.port, "stores"),
        [parquet_of(clicks(1100, seed)) for seed in (0, 1)],
    )
    results, said = [], []
    for at, store in enumerate([tmp_path / "local", bucket.url("a/t.store")]):
        model, scores = tmp_path / f"{at}.json", tmp_path / f"scores{at}.parquet"
        rows = "--where", "day>9", "--valid-fraction", 0.2
        outcomes = [
            cli("build", sources[1], "-o", store, "--label", "y"),
            cli("build", sources[0], "-o", store, "--label", "y", "--keep", "day", "--overwrite"),
            cli("build", *sources, "-o", store, "--label", "y", "--append"),
            cli("verify", store),
            cli("train", store, "-o", model, "--rounds", 2, "--tree-method", "exact"),
            cli("train", store, "-o", model, "--rounds", 2, "--valid", store, *rows),
            cli("predict", model, store, "-o", scores),
            cli("info", store),
            cli("evaluate", model, store),
        ]
        assert [outcome.status for outcome in outcomes] == [0] * 9, [
            o.err for o in outcomes if o.status
        ]
        results.append([model.read_bytes(), pq.read_table(scores), outcomes[-1].out])
        said += outcomes
    assert results[0] == results[1]
    assert SECRET not in repr(said)
    copy, local = (
        ob.open_store(p) for p in (bucket.download(tmp_path) / "a/t.store", tmp_path / "local")
    )
    np.testing.assert_equal(read_with_zarr(copy), read_with_zarr(local))
    assert len(bucket.files()) == sum(
        f.is_file() and "cache" not in f.parts for f in local.path.rglob("*")
    )


def test_a_build_at_a_url_resumes_and_damage_there_is_named(
    gateway, parquet_of, watched_build, tune, monkeypatch, tmp_path, caplog
):
    def interrupt(tiles):
        if tiles == 2:
            raise KeyboardInterrupt

    tune(block_size=1024, pack_bytes=1)
    bucket, source = Bucket(gateway.port, "damage"), parquet_of(clicks(2200))
    url, written = bucket.url("t"), []
    with pytest.raises(KeyboardInterrupt):
        watched_build(source, url, interrupt)
    with pytest.raises(ob.OocBoostError, match="'s3://damage/t' is unfinished"):
        ob.open_store(url)
    store = watched_build(source, url, written.append)
    assert (store.path, store.rows, written) == ("s3://damage/t", 2200, [1])
    with pytest.raises(ob.OocBoostError, match="already exists"):
        ob.build_store(source, url, label="y")

    usage = shutil.disk_usage(source)._replace(free=1 << 14)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        unfetched = ob.train({}, store, 2)
    assert "each pass fetches them" in caplog.text
    np.testing.assert_array_equal(unfetched.predict(source), ob.train({}, url, 2).predict(source))

    copy = bucket.download(tmp_path)
    files = (chunks_in(copy / "t")[block, 0, "layout"][0] for block in (1, 2))
    altered, lost = (str(file.relative_to(copy)) for file in files)
    bucket.put(altered)
    with pytest.raises(ob.OocBoostError, match=f"'s3://damage/{altered}' is damaged"):
        ob.train({}, store)
    bucket.client.delete_object(Bucket="damage", Key=lost)
    with pytest.raises(ob.OocBoostError, match=f"{altered}.*\n.*{lost}': No such file"):
        store.verify()


def test_a_build_at_a_url_leaves_other_objects_alone(gateway, tmp_path):
    bucket, table = Bucket(gateway.port, "others"), pa.table(clicks(9))
    bucket.put("taken/notes.txt")
    with pytest.raises(ob.OocBoostError, match="exists and is not a store"):
        ob.build_store(table, bucket.url("taken"), label="y", overwrite=True)
    with pytest.raises(ob.OocBoostError, match="do not go with a URL"):
        ob.build_store(table, bucket.url("t"), label="y", shard_dirs=[tmp_path])
    with pytest.raises(ob.OocBoostError, match="not a column"):
        ob.build_store(table, bucket.url("t"), label="z")
    with pytest.raises(ob.OocBoostError, match="'s3://others/t' does not exist"):
        ob.open_store(bucket.url("t"))
    with pytest.raises(ob.OocBoostError, match="Cannot write 's3://absent/t/"):
        ob.build_store(table, bucket.url("t").replace("others", "absent"), label="y")
    assert bucket.files() == ["taken/notes.txt"]


def test_a_url_where_a_path_is_needed_is_refused_unshown(gateway, cli, store_of, saved, tmp_path):
    url, store = Bucket(gateway.port, "local").url("m.json"), store_of(clicks(9))
    train, model = ("train", store.path, "-o", tmp_path / "m.json"), saved(ob.train({}, store, 1))
    for command in (
        ("train", store.path, "-o", url),
        *(
            (*train, flag, url)
            for flag in ("--checkpoint", "--scratch", "--report", "--init-model")
        ),
        ("predict", url, store.path, "-o", tmp_path / "p"),
        ("predict", model, store.path, "-o", url),
        ("plot", "tree", model, "-o", url),
        ("plot", "curves", url, "-o", tmp_path / "c.png"),
        ("info", url),
    ):
        done = cli(*command)
        assert (done.status, SECRET in done.err) == (1, False), command
