"""Buckets of moto's S3 server, on loopback."""

import io

import boto3
import pyarrow as pa
import pyarrow.parquet as pq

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

    def files(self):
        found = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return [entry["Key"] for entry in found if not entry["Key"].endswith("/")]

    def download(self, folder):
        for key in self.files():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(
                self.client.get_object(Bucket=self.name, Key=key)["Body"].read()
            )
        return folder
