"""Amazon Bedrock's Converse API, through pydantic-ai."""

import asyncio
import os
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio.to_thread
import botocore.session
import httpx2
from botocore import UNSIGNED
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import BotoCoreError, NoRegionError
from pydantic_ai.models import Model
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider

from pointsman.core.endpoints import Endpoint
from pointsman.core.messages import Message
from pointsman.core.threads import in_thread
from pointsman.providers.adapter import ProviderFailure, Request
from pointsman.providers.addresses import Address, region_of
from pointsman.providers.base import ResponseBuilder
from pointsman.providers.errors import network_failure
from pointsman.providers.profiles import profile_of
from pointsman.providers.pydantic_ai_adapter import SdkAdapter
from pointsman.providers.settings import PENALTIES, Settings, claude_thinking

T = TypeVar("T")

# botocore's way to say: no profile, and no files.
_NOTHING_AMBIENT = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class BedrockAdapter(SdkAdapter):
    """botocore signs and parses, in threads. The network is used from the event loop, where a call can be cancelled."""

    def __init__(self, endpoint: Endpoint, address: Address | None) -> None:
        super().__init__(endpoint, address)
        self._endpoint = endpoint
        self._url = address.url if address else None
        self._client: Any = None
        self._connecting = asyncio.Lock()

    async def prepare(self, model: str) -> None:
        async with self._connecting:
            self._client = self._client or await in_thread(self._connect)

    def make(self, name: str) -> Model:
        return BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=self._client))

    def translate(self, request: Request, settings: Settings, messages: list[Message]) -> list[Message]:
        fields: dict[str, Any] = {}
        if profile_of(request.target.model).maker == "anthropic":
            fields, messages = claude_thinking(request.target.model, settings, messages)
        # Converse takes a model's own fields in one place.
        if fields := settings.extra_body | fields:
            settings.values["bedrock_additional_model_requests_fields"] = fields
        settings.extra_body.clear()
        settings.drop((*PENALTIES, "seed", "parallel_tool_calls"))
        return super().translate(request, settings, messages)

    async def exchange(self, request: Request, settings: Settings, builder: ResponseBuilder) -> None:
        await self.prepare(request.target.model)
        # Each call brings its own thread, so that it neither queues for the application's 40 nor uses them up.
        threads, runner = anyio.to_thread.current_default_thread_limiter(), _LoopRunner()
        threads.total_tokens += 1
        token = _runner.set(runner)
        try:
            await super().exchange(request, settings, builder)
        finally:
            runner.cancel()
            _runner.reset(token)
            threads.total_tokens -= 1

    def _connect(self) -> Any:
        """Blocks: the credential chain may read files, run a program or ask the machine's metadata service."""
        endpoint = self._endpoint
        signed = not (endpoint.base_url or endpoint.api_key_env or endpoint.key())
        config = Config(retries={"total_max_attempts": 1}, signature_version="v4" if signed else UNSIGNED)
        region = region_of(endpoint)
        if endpoint.base_url:
            config = config.merge(Config(defaults_mode="legacy", use_fips_endpoint=False, use_dualstack_endpoint=False))
            region = region or "us-east-1"
        try:
            session = botocore.session.Session(_NOTHING_AMBIENT if endpoint.base_url else None)
            client = session.create_client("bedrock-runtime", region, endpoint_url=self._url, config=config)
            if signed and session.get_credentials() is None:
                raise ProviderFailure("auth", "no AWS credentials; set AWS_BEARER_TOKEN_BEDROCK, or run aws configure")
        except NoRegionError:
            advice = 'give one, such as "us-east-1", or set AWS_REGION'
            raise ProviderFailure("bad-request", f"no AWS region; {advice}") from None
        except BotoCoreError as error:
            raise ProviderFailure("auth", f"cannot set up AWS: {error}") from None
        client.meta.events.register("before-send.bedrock-runtime", self._send_request)
        return client

    def _send_request(self, request: Any, **_: Any) -> Any:
        """Runs in botocore's thread, in place of its own HTTP client."""
        runner = _runner.get()
        outgoing = httpx2.Request("POST", request.url, headers=dict(request.headers), content=request.body)
        response = runner.run(self.http.send(outgoing, stream=True))
        return AWSResponse(request.url, response.status_code, response.headers, _Body(response, runner))


class _LoopRunner:
    """Lets one call's threads wait for work on the event loop, until the call ends."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._current: Future[Any] | None = None
        self._ended = False

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._ended:
            work.close()
            raise ProviderFailure("transient", "the call has ended")
        self._current = future = asyncio.run_coroutine_threadsafe(work, self._loop)
        if self._ended:  # It ended while the work was being handed over.
            future.cancel()
        return future.result()

    def cancel(self) -> None:
        self._ended = True
        if self._current:
            self._current.cancel()


_runner: ContextVar[_LoopRunner] = ContextVar("runner")


class _Body:
    """As much of urllib3's response as botocore reads."""

    def __init__(self, response: httpx2.Response, runner: _LoopRunner) -> None:
        self._host = response.url.netloc.decode()
        self._chunks = response.aiter_bytes()
        self._runner = runner

    def stream(self) -> Iterator[bytes]:
        while (chunk := self._runner.run(self._next())) is not None:
            yield chunk

    def close(self) -> None:
        """The adapter closes the response, on the event loop."""

    async def _next(self) -> bytes | None:
        try:
            return await anext(self._chunks, None)
        except httpx2.RequestError as error:
            raise network_failure(error, self._host) from None
