"""The summaries that an orchestrator has bought, for a chat whose history is stored without their marks."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from threading import Lock
from weakref import WeakKeyDictionary

from pointsman.core.messages import Message

_MOST_SUMMARIES = 2_000


class SummaryCache:
    """Each summary is kept under a digest of all that it stands for, so only the same conversation finds it."""

    def __init__(self) -> None:
        self._summaries: OrderedDict[bytes, str] = OrderedDict()
        # An orchestrator's sync and async runs are on different threads.
        self._lock = Lock()

    @classmethod
    def of(cls, client: object) -> "SummaryCache":
        return _of_clients.get(client) or _of_clients.setdefault(client, cls())

    def longest(self, messages: Sequence[Message]) -> tuple[int, str] | None:
        """The length of the longest start of these messages that has a summary, and that summary."""
        found = ((count, self._summaries.get(digest)) for count, digest in enumerate(_digests(messages), 1))
        return max(((count, summary) for count, summary in found if summary), default=None)

    def add(self, messages: Sequence[Message], summary: str) -> None:
        *_, digest = _digests(messages)
        with self._lock:
            self._summaries[digest] = summary
            if len(self._summaries) > _MOST_SUMMARIES:
                self._summaries.popitem(last=False)


_of_clients: WeakKeyDictionary[object, SummaryCache] = WeakKeyDictionary()


def _digests(messages: Iterable[Message]) -> Iterator[bytes]:
    """For each message, a digest of the conversation up to it."""
    digest = blake2b(digest_size=16)
    for message in messages:
        calls = [(call.name, call.arguments) for call in message.tool_calls]
        digest.update(ascii((message.role, calls, message.content)).encode())
        yield digest.digest()
