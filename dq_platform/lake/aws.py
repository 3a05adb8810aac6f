"""The standard AWS settings, for the libraries that do not read all of them."""

import os
import re
from typing import Any

DEFAULT_ATTEMPTS = 8


def attempts() -> int:
    """How often a request to AWS is tried: AWS_MAX_ATTEMPTS, or our default."""
    return int(os.environ.get("AWS_MAX_ATTEMPTS") or DEFAULT_ATTEMPTS)


def s3_endpoint() -> str | None:
    """The S3 endpoint that the environment names, or None for AWS's own."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def region_in(address: str) -> str | None:
    """The region in a queue's URL or a topic's ARN, if it names one."""
    found = re.search(r"(?:sqs\.|:sns:)([a-z]+(?:-[a-z]+)+-[0-9]+)", address)
    return found[1] if found else None


def client(service: str, most_attempts: int | None = None, region: str | None = None) -> Any:
    """A new boto3 client for a service, with our retries and connection timeout."""
    import boto3  # slow to import, and a local project never needs it
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": most_attempts or attempts()}
    config = Config(retries=retries, connect_timeout=10, region_name=region or os.environ.get("AWS_REGION"))
    return boto3.Session().client(service, config=config)
