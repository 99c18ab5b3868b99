"""S3 buckets and web servers, through obstore, which pages and retries with back-off."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from dopplus.config.inputs import NOAA_BUCKETS
from dopplus.core.errors import RunError, require, without_secrets


@cache
def connect(url: str, attempts: int) -> Any:
    """An obstore store. `AWS_ENDPOINT_URL` points S3 at another server."""
    stores = require("obstore.store", f"reading {url}")
    options = {
        "client_options": {"allow_http": True, "timeout": "15m", "read_timeout": "60s"},
        "retry_config": {"max_retries": attempts - 1},
    }
    if not url.startswith("s3://"):
        return stores.HTTPStore.from_url(url, **options)
    # Anonymous unless keys are given: otherwise the client would look for a cloud's own login.
    public = url.startswith(NOAA_BUCKETS)
    signed = "AWS_ACCESS_KEY_ID" in os.environ and not public
    region = {"region": "us-east-1"} if public else {}
    return stores.S3Store.from_url(url, skip_signature=not signed, **region, **options)


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """An outage stops the job: treating it as broken files would leave silent gaps."""
    errors = require("obstore.exceptions", f"reading {url}")
    try:
        yield
    except (FileNotFoundError, errors.NotFoundError):
        raise FileNotFoundError(f"{url} does not exist") from None
    except errors.BaseError as error:
        secrets = (os.environ.get(f"AWS_{name}") for name in ("ACCESS_KEY_ID", "SESSION_TOKEN"))
        cause = without_secrets(str(error).partition("\n")[0], secrets)
        raise RunError(f"cannot reach {url}: {cause}") from None


def list_sizes(url: str, prefix: str, attempts: int) -> dict[str, int]:
    """The size of each object below a prefix, by its URL."""
    with reaching(url):
        pages = connect(url, attempts).list(prefix, chunk_size=1000)
        return {f"{url}/{entry['path']}": entry["size"] for page in pages for entry in page}


def download(url: str, attempts: int) -> bytes:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    with reaching(url):
        return bytes(connect(f"s3://{bucket}", attempts).get(key).bytes())
