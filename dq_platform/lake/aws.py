"""The settings for AWS: the standard ones, and over them those of a Dagster project's own S3 resource."""

import os
import re
from typing import Any

from dq_platform.model.errors import UsageError

DEFAULT_ATTEMPTS = 8
CREDENTIALS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_SHARED = ("endpoint_url", "region_name", "max_attempts", *CREDENTIALS)
_adopted: dict[str, Any] = {}


def attempts() -> int:
    """How often a request to AWS is tried: AWS_MAX_ATTEMPTS, or our default."""
    return int(os.environ.get("AWS_MAX_ATTEMPTS") or DEFAULT_ATTEMPTS)


def _standard() -> dict[str, Any]:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    found = {"endpoint_url": endpoint, "region_name": os.environ.get("AWS_REGION"), "max_attempts": attempts()}
    return {name: value for name, value in found.items() if value}


def s3_settings() -> dict[str, Any]:
    """What every S3 client is given, under the names that dagster-aws uses. Each finds the rest by itself."""
    return _standard() | _adopted


def s3_resource() -> Any:
    """dagster-aws's resource, with the standard settings."""
    from dagster_aws.s3 import S3Resource  # slow to import, and a local project never needs it

    return S3Resource(**_standard())


def adopt(resource: Any) -> None:
    """Has this process reach S3 as an S3Resource says. Arrow, Polars and delta-rs bring clients of their own."""
    given = resource.model_dump(exclude_defaults=True)
    if others := sorted(given.keys() - set(_SHARED)):
        raise UsageError(
            f"The S3 resource sets {others[0]}, which Delta cannot follow. It may set {', '.join(_SHARED)}."
        )
    given = {name: value for name, value in given.items() if value != _standard().get(name)}
    for name in _adopted.keys() - given.keys():
        del _adopted[name]
    _adopted.update(given)


def listing_client() -> Any:
    """The client that lists sources."""
    return s3_resource().get_client()


def region_in(address: str) -> str | None:
    """The region in a queue's URL or a topic's ARN, if it names one."""
    found = re.search(r"(?:sqs\.|:sns:)([a-z]+(?:-[a-z]+)+-[0-9]+)", address)
    return found[1] if found else None


def client(service: str, most_attempts: int | None = None, region: str | None = None) -> Any:
    """A new boto3 client for a service, with our retries and connection timeout."""
    import boto3
    from botocore.config import Config

    settings = s3_settings() if service == "s3" else {}
    usual = settings.pop("max_attempts", attempts())
    retries = {"mode": "standard", "total_max_attempts": most_attempts or usual}
    config = Config(retries=retries, connect_timeout=10, region_name=region or os.environ.get("AWS_REGION"))
    return boto3.Session().client(service, config=config, **settings)
