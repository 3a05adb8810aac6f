"""Requests that moto recorded, as the actions that IAM would be asked about."""

import base64
import json
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from dq_platform_tests.deploy.template import ACCOUNT, REGION, Call

_LISTING = {"list-type", "prefix", "delimiter", "max-keys", "encoding-type", "start-after", "continuation-token"}
_UPLOADING = {"uploads", "uploadId", "partNumber", "x-id"}
_ON_OBJECTS = {
    "GET": "GetObject",
    "HEAD": "GetObject",
    "PUT": "PutObject",
    "POST": "PutObject",
    "DELETE": "DeleteObject",
}


def _s3(method, url, headers):
    bucket, _, key = unquote(url.path)[1:].partition("/")
    query = dict(parse_qsl(url.query, keep_blank_values=True))
    if not key:
        assert method in ("GET", "HEAD") and set(query) <= _LISTING, (method, url)
        yield Call("s3:ListBucket", f"arn:aws:s3:::{bucket}", {"s3:prefix": query.get("prefix", "")})
        return
    assert set(query) <= _UPLOADING, (method, url)
    if source := headers.get("x-amz-copy-source"):
        assert "?" not in source, "naming a version of the source takes another permission"
        yield Call("s3:GetObject", f"arn:aws:s3:::{unquote(source).lstrip('/')}")
    arn, lock = f"arn:aws:s3:::{bucket}/{key}", {}
    if mode := headers.get("x-amz-object-lock-mode"):
        left = datetime.fromisoformat(headers["x-amz-object-lock-retain-until-date"]) - datetime.now(UTC)
        lock = {"s3:object-lock-mode": mode, "s3:object-lock-remaining-retention-days": left.days}
        yield Call("s3:PutObjectRetention", arn, lock)
    is_abort = method == "DELETE" and "uploadId" in query
    yield Call("s3:AbortMultipartUpload" if is_abort else f"s3:{_ON_OBJECTS[method]}", arn, lock)


def _other(service, action, body):
    where = f"arn:aws:{service}:{REGION}:{ACCOUNT}"
    if service == "sqs":
        return Call(f"sqs:{action.removesuffix('Batch')}", f"{where}:{body['QueueUrl'].rpartition('/')[2]}")
    if service == "glue":
        return Call(f"glue:{action}", f"{where}:table/{body['DatabaseName']}/{body.get('TableInput', body)['Name']}")
    assert service == "monitoring", service
    return Call(f"cloudwatch:{action}", "*", {"cloudwatch:namespace": body["Namespace"]})


def calls_by(access_key, recording):
    for request in map(json.loads, recording.read_text().splitlines()):
        headers = {name.lower(): value for name, value in request["headers"].items()}
        signer, service = re.search(r"Credential=(\w+)/\d+/[\w-]+/(\w+)/", headers["authorization"]).groups()
        if signer != access_key:
            continue
        if service == "s3":
            yield from _s3(request["method"], urlsplit(request["url"]), headers)
        else:
            body = base64.b64decode(request["body"]) if request["body_encoded"] else request["body"]
            yield _other(service, headers["x-amz-target"].rpartition(".")[2], json.loads(body))
