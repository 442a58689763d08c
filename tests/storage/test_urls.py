"""s3:// sources, against moto's server on loopback."""

import io

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import ooc_boost as ob
from tests.support import read_with_zarr

SECRET = "dummy-secret"


class Bucket:
    def __init__(self, port, name):
        self._port, self.name = port, name
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": SECRET}
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys
        )
        self.client.create_bucket(Bucket=name)

    def put(self, key, columns=None):
        body = io.BytesIO()
        if columns:
            pq.write_table(pa.table(columns), body)
        self.client.put_object(Bucket=self.name, Key=key, Body=body.getvalue())

    def url(self, path):
        options = f"endpoint_override=127.0.0.1:{self._port}&scheme=http&region=us-east-1"
        return f"s3://dummy:{SECRET}@{self.name}/{path}?{options}"


@pytest.fixture(scope="module")
def port():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield server.get_host_and_port()[1]
        server.stop()


def test_a_bucket_serves_every_command_and_its_password_is_kept_nowhere(port, cli, tmp_path):
    bucket = Bucket(port, "events")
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


def test_what_is_wrong_with_a_url_is_named(port, store_of):
    bucket = Bucket(port, "faults")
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
