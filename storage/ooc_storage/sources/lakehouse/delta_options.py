"""Translating between pyarrow's settings for S3 and deltalake's `storage_options`."""

import os
from typing import Any

from pyarrow import fs

from ...errors import InputError
from ...fs.paths import AnyPath
from ...fs.urls import shown

# By the names that pyarrow has for them.
_S3_OPTIONS = {
    "access_key": "aws_access_key_id",
    "secret_key": "aws_secret_access_key",
    "session_token": "aws_session_token",
    "region": "aws_region",
}
_VIRTUAL_HOST = "aws_virtual_hosted_style_request"


def storage_options(root: AnyPath, text: str) -> dict[str, str]:
    """Restate the credentials and options in `text`, from which `root` was opened."""
    if root.is_local:
        return {}
    if root.system.type_name != "s3":
        if shown(text) != text:
            raise InputError(
                f"Only an s3:// URL passes options on to deltalake, and {root.name!r} has some. "
                "Set them in the environment, or in Python pass a DeltaTable with storage_options."
            )
        return {}
    # Only pickling gives a file system's settings.
    _, (settings,) = root.system.__reduce__()
    options = {theirs: settings[ours] for ours, theirs in _S3_OPTIONS.items() if settings.get(ours)}
    scheme = settings.get("scheme") or "https"
    if endpoint := settings.get("endpoint_override"):
        options["aws_endpoint_url"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
        options["aws_allow_http"] = str(options["aws_endpoint_url"].startswith("http:")).lower()
    if settings.get("force_virtual_addressing"):
        options[_VIRTUAL_HOST] = "true"
    return options


def s3_system(options: dict[str, str]) -> fs.FileSystem:
    """Return the file system that reaches S3 as deltalake does with these options."""
    from ...fs.s3 import with_retries  # Some builds of pyarrow have no S3.

    # deltalake takes its options in any case, and with or without the prefix.
    given = {f"aws_{name.lower().removeprefix('aws_')}": text for name, text in options.items()}
    settings: dict[str, Any] = {ours: given.get(theirs) for ours, theirs in _S3_OPTIONS.items()}
    settings["region"] = settings["region"] or given.get("aws_default_region")
    settings["session_token"] = settings["session_token"] or given.get("aws_token")
    endpoint = given.get("aws_endpoint_url") or given.get("aws_endpoint")
    system = fs.S3FileSystem(
        **settings,
        endpoint_override=endpoint or os.environ.get("AWS_ENDPOINT_URL"),
        anonymous=given.get("aws_skip_signature", "").lower() == "true",
        force_virtual_addressing=given.get(_VIRTUAL_HOST, "").lower() == "true",
    )
    return with_retries(system, "")
