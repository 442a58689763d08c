"""Buckets of moto's S3 server, on loopback."""

import functools
import io
import threading
from typing import NamedTuple

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import werkzeug
from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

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


class Request(NamedTuple):
    method: str
    key: str
    query: str
    is_copy: bool


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, *_):
        pass


@functools.cache
def _s3_app():
    """One serves all gateways, since moto keeps its buckets by process anyway."""
    return create_backend_app("s3")


class Gateway:
    """An S3 server on loopback whose faults a test chooses.

    `refusal` takes each `Request`, and returns an HTTP status to fail it with, or None.
    """

    def __init__(self):
        self.refusal = lambda request: None
        self.lists_milliseconds = False
        self._s3 = _s3_app()
        self._server = make_server(
            "127.0.0.1", 0, self._answer, threaded=True, request_handler=_QuietHandler
        )
        self.port = self._server.server_port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._thread.join()

    def _answer(self, environ, start_response):
        key = environ["PATH_INFO"].lstrip("/").partition("/")[2]
        is_copy = "HTTP_X_AMZ_COPY_SOURCE" in environ
        request = Request(environ["REQUEST_METHOD"], key, environ["QUERY_STRING"], is_copy)
        if status := self.refusal(request):
            werkzeug.Request(environ).get_data()
            code = {400: "InvalidRequest", 403: "AccessDenied", 503: "SlowDown"}[status]
            body = f"<Error><Code>{code}</Code><Message>{'Refused. ' * 30}</Message></Error>"
            return werkzeug.Response(body, status)(environ, start_response)
        response = self._s3(environ, start_response)
        if self.lists_milliseconds and "list-type" in request.query:
            return [b"".join(response).replace(b".000Z", b".250Z")]
        return response
