"""Takes insights and private names out of a finished message, and leaves the rest of its text as it is."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator

from dq_platform.lake.delivery import masked

_SOURCE = re.compile(r'(?<="sourceFile":)"(?:[^"\\]|\\.)*"')
_START = re.compile(r'"insights":\[')


def _insights(message: str, at: int) -> Iterator[str]:
    """Each as it was written, because numbers would not survive being parsed and printed."""
    while message[at] != "]":
        end = json.JSONDecoder().raw_decode(message, at)[1]
        yield message[at:end]
        at = end + (message[end] == ",")


def with_masked_source(message: str, is_private: Callable[[str], bool]) -> str:
    """The message without the value of a private `name=value` folder in its `sourceFile`."""
    return _SOURCE.sub(lambda found: json.dumps(masked([json.loads(found[0])], is_private)[0]), message, count=1)


def with_only(message: str, digests: Collection[str]) -> str:
    """The message with only the insights that have one of these digests."""
    if not (start := _START.search(message)):
        return message
    every = list(_insights(message, start.end()))
    kept = [each for each in every if hashlib.md5(each.encode(), usedforsecurity=False).hexdigest() in digests]
    return message[: start.end()] + ",".join(kept) + message[start.end() + len(",".join(every)) :]
