"""SQS queues and SNS topics."""

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dq_platform.lake import aws
from dq_platform.model.errors import DqError

# SNS's default limit for one message and for a whole batch. SQS allows at least as much.
MOST_BYTES = 256 * 1024
MOST_ENTRIES = 10
FIRST_PAUSE = 0.2
_PASSING_FAULTS = ("Throttl", "RequestThrottled", "ExpiredToken", "KmsThrottled")


class Unreachable(DqError):
    """A queue or topic cannot take messages for now. Nothing is wrong with them, so they wait."""


@dataclass(frozen=True)
class Message:
    """One message to send. On a FIFO queue, those of one `group` keep their order."""

    id: str
    body: str
    group: str
    redrives: int = 0
    """A FIFO queue drops what it has seen in the last five minutes, so each redrive needs an identity of its own."""


def batches(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Splits messages, in order, into batches within AWS's limits on number and size."""
    batch: list[Message] = []
    for message in messages:
        if batch and (len(batch) == MOST_ENTRIES or sum(len(m.body.encode()) for m in (*batch, message)) > MOST_BYTES):
            yield batch
            batch = []
        batch.append(message)
    if batch:
        yield batch


def is_queue(destination: str) -> bool:
    """Whether a destination is a queue's URL or a topic's ARN, and not a folder."""
    return destination.startswith(("http://", "https://", "arn:"))


class Queue:
    """An SQS queue by its URL, or an SNS topic by its ARN."""

    def __init__(self, address: str) -> None:
        self._address, self._is_topic = address, address.startswith("arn:")
        self._client = aws.client("sns" if self._is_topic else "sqs", region=aws.region_in(address))

    def check(self) -> None:
        """Raises if the queue or topic does not exist, or these credentials cannot see it."""
        if self._is_topic:
            self._client.get_topic_attributes(TopicArn=self._address)
        else:
            self._client.get_queue_attributes(QueueUrl=self._address, AttributeNames=["QueueArn"])

    def send(self, batch: Sequence[Message], attempts: int) -> dict[str, str]:
        """Sends a batch, and retries what may yet be taken. Returns, by message, why it is still refused."""
        refused: dict[str, str] = {}
        for attempt in range(attempts):
            time.sleep(attempt and FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(1, 1.5))
            failed = {entry["Id"]: entry for entry in self._try(batch)}
            for message in batch:
                refused.pop(message.id, None)
            refused |= {id: entry["Code"] for id, entry in failed.items()}
            batch = [message for message in batch if message.id in failed and not failed[message.id]["SenderFault"]]
            if not batch:
                break
        return refused

    def _try(self, batch: Sequence[Message]) -> list[dict[str, Any]]:
        from botocore.exceptions import BotoCoreError, ClientError

        entries = [{"Id": each.id, "Message" if self._is_topic else "MessageBody": each.body} for each in batch]
        for entry, each in zip(entries, batch, strict=True) if self._address.endswith(".fifo") else ():
            entry |= {"MessageGroupId": each.group, "MessageDeduplicationId": f"{each.id}-{each.redrives}"}
        try:
            if self._is_topic:
                reply = self._client.publish_batch(TopicArn=self._address, PublishBatchRequestEntries=entries)
            else:
                reply = self._client.send_message_batch(QueueUrl=self._address, Entries=entries)
        except ClientError as error:
            code, status = error.response["Error"].get("Code", ""), error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status >= 500 or status == 429 or code.startswith(_PASSING_FAULTS):
                raise Unreachable(f"{self._address} answered {code or status}.") from None
            return [{"Id": each.id, "Code": code, "SenderFault": True} for each in batch]
        except BotoCoreError as error:
            raise Unreachable(f"{self._address} cannot be reached: {type(error).__name__}.") from None
        return list(reply.get("Failed", []))

    def received(self) -> Iterator[tuple[str, str]]:
        """Yields each waiting message's receipt and body, once."""
        seen: set[str] = set()
        while True:
            reply = self._client.receive_message(
                QueueUrl=self._address, MaxNumberOfMessages=MOST_ENTRIES, VisibilityTimeout=60, WaitTimeSeconds=1
            )
            if not (new := [each for each in reply.get("Messages", []) if each["MessageId"] not in seen]):
                return
            seen |= {each["MessageId"] for each in new}
            yield from ((each["ReceiptHandle"], each["Body"]) for each in new)

    def delete(self, receipt: str) -> None:
        """Removes a message that was received from the queue."""
        self._client.delete_message(QueueUrl=self._address, ReceiptHandle=receipt)
