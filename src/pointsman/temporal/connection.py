"""The connection to Temporal, and JSON of any size through it."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio.api.common.v1 import Payloads
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RetryConfig, RPCError, RPCStatusCode

from pointsman.core.errors import ConfigError, InputError, PointsmanError
from pointsman.temporal.messages import Signal, decode_signal, encode
from pointsman.temporal.workflows import APPEND, CHUNK

# JSON text, or the ids of the chunks that hold it. Temporal's own converter would sort a schema's keys.
Packed = str | list[str]

DEFAULT_QUEUE = "pointsman"
MAX_VALUE_BYTES = 1 << 29
_INLINE_BYTES = 64_000
# Quoting can double it, and Temporal warns of a payload over 512 KiB.
_CHUNK_BYTES = 250_000
_CHUNKS_AT_ONCE = 8
_CONNECT_SECONDS = 10
# A workflow task that was on a worker when it died moves on after this long.
_WORKFLOW_TASK_TIMEOUT = timedelta(seconds=8)


class TemporalError(PointsmanError):
    code = "TEMPORAL_FAILED"


@dataclass(frozen=True, slots=True)
class TemporalConnection:
    client: Client
    queue: str

    @classmethod
    async def connect(cls, address: str | bool, *, outage: float = 60) -> "TemporalConnection":
        """True takes the address from Temporal's client configuration. A request is retried for `outage` seconds."""
        try:
            settings: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
        except (RuntimeError, OSError, ValueError) as error:
            raise ConfigError(f"cannot read Temporal's client configuration: {error}") from None
        configured = settings.pop("target_host", None)
        host = address if isinstance(address, str) else configured or "localhost:7233"
        if "://" in host or "@" in host:
            raise InputError("Temporal's address should be HOST:PORT, such as 127.0.0.1:7233")
        if configured not in (None, host):
            settings = {}  # That profile's key and certificates belong to another server.
        retries = RetryConfig(max_elapsed_time_millis=int(outage * 1000), max_retries=0)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                client = await Client.connect(host, retry_config=retries, **settings)
        except (RuntimeError, ValueError, TimeoutError):
            advice = "check that it is running, and its address, TLS and API key"
            raise TemporalError(f"cannot connect to Temporal at {host}; {advice}") from None
        return cls(client, os.environ.get("TEMPORAL_TASK_QUEUE") or DEFAULT_QUEUE)

    @property
    def address(self) -> str:
        return self.client.service_client.config.target_host

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            raise TemporalError(f"Temporal at {self.address} failed a request: {error.message}") from None

    async def check_namespace(self) -> None:
        with self.translating_errors():
            request = DescribeNamespaceRequest(namespace=self.client.namespace)
            await self.client.workflow_service.describe_namespace(request)

    def handle(self, name: str, execution: str | None = None) -> WorkflowHandle[Any, Any]:
        return self.client.get_workflow_handle(name, run_id=execution)

    async def start(self, kind: str, argument: Any, name: str, *, reuse: bool = False) -> WorkflowHandle[Any, Any]:
        policy = WorkflowIDReusePolicy.ALLOW_DUPLICATE if reuse else WorkflowIDReusePolicy.REJECT_DUPLICATE
        return await self.client.start_workflow(
            kind, argument, id=name, task_queue=self.queue, id_reuse_policy=policy, task_timeout=_WORKFLOW_TASK_TIMEOUT
        )

    async def start_once(self, kind: str, argument: Any, name: str) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self.start(kind, argument, name)

    async def send(self, name: str, signal: str, messages: list[Signal], execution: str | None = None) -> int:
        """Returns about how many bytes that added to the history."""
        packed = await self.pack(messages, name)
        await self.handle(name, execution).signal(signal, packed)
        return len(packed) if isinstance(packed, str) else sum(map(len, packed))

    async def pack(self, message: Any, owner: str) -> Packed:
        text = json.dumps(encode(message), separators=(",", ":"))
        if len(text) <= _INLINE_BYTES:
            return text
        if len(text) > MAX_VALUE_BYTES:
            raise InputError(
                f"{len(text) >> 20:,} MiB of JSON is over the limit of {MAX_VALUE_BYTES >> 20} MiB for one message "
                "through Temporal; split the work into several runs"
            )
        name = f"{owner}/parcel/{os.urandom(8).hex()}"
        parts = {f"{name}.{at}": text[at : at + _CHUNK_BYTES] for at in range(0, len(text), _CHUNK_BYTES)}
        for names in _batches(list(parts)):
            await asyncio.gather(*(self.start_once(CHUNK, parts[each], each) for each in names))
        return list(parts)

    async def unpack(self, packed: Packed) -> Any:
        if isinstance(packed, str):
            return json.loads(packed)
        parts: list[str] = []
        for names in _batches(packed):
            parts += await asyncio.gather(*map(self.input_of, names))
        return json.loads("".join(parts))

    async def input_of(self, name: str, execution: str | None = None) -> Any:
        first = await anext(self.handle(name, execution).fetch_history_events(page_size=1))
        return await self._decoded(first.workflow_execution_started_event_attributes.input)

    async def read(
        self,
        name: str,
        execution: str | None = None,
        *,
        signals: tuple[str, ...] = (APPEND,),
        wait: bool = False,
        before: str | None = None,
    ) -> AsyncGenerator[Signal, None]:
        """The signals of an execution and those that continue it. With `wait`, until the last one closes."""
        while before is None or execution != before:
            following = ""
            history = self.handle(name, execution).fetch_history_events(wait_new_event=wait, skip_archival=True)
            async for event in history:
                if (signal := event.workflow_execution_signaled_event_attributes).signal_name in signals:
                    for data in await self.unpack(await self._decoded(signal.input)):
                        yield decode_signal(data)
                following = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
            if not following:
                return
            execution = following

    async def _decoded(self, payloads: Payloads) -> Any:
        return (await self.client.data_converter.decode(payloads.payloads))[0]


@contextmanager
def unless_closed() -> Iterator[None]:
    """For a request to a workflow that may have ended meanwhile."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _batches(names: list[str]) -> Iterator[list[str]]:
    return (names[at : at + _CHUNKS_AT_ONCE] for at in range(0, len(names), _CHUNKS_AT_ONCE))
