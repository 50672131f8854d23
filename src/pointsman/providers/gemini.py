"""Google's Gemini API, through pydantic-ai."""

from google.genai import Client
from google.genai.client import DebugConfig
from google.genai.types import HttpOptions, HttpRetryOptions
from pydantic_ai.models import Model
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from pointsman.core.endpoints import Endpoint
from pointsman.core.messages import Message
from pointsman.providers.adapter import Request
from pointsman.providers.addresses import Address, trusting_nothing
from pointsman.providers.pydantic_ai_adapter import SdkAdapter
from pointsman.providers.schemas import Schema
from pointsman.providers.settings import Settings


class GeminiAdapter(SdkAdapter):
    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        super().__init__(endpoint, address)
        unused = trusting_nothing()
        options = HttpOptions(
            base_url=address.url,
            api_version="v1beta",
            httpx_async_client=self.http,
            retry_options=HttpRetryOptions(attempts=1),
            # For clients that are never used. Left alone, each would load its own certificates and proxies.
            client_args={"verify": unused, "trust_env": False},
            async_client_args={"verify": unused, "ssl": unused},
        )
        # Each argument stops a look at the environment. The HTTP client replaces the placeholder key.
        self._client = Client(
            vertexai=False, api_key="unused", http_options=options, debug_config=DebugConfig(client_mode=None)
        )

    def make(self, name: str) -> Model:
        return GoogleModel(name, provider=GoogleProvider(client=self._client))

    def translate(self, request: Request, settings: Settings, messages: list[Message]) -> list[Message]:
        messages = super().translate(request, settings, messages)
        settings.drop(("extra_body", "logit_bias", "parallel_tool_calls"))
        return messages

    def enforceable(self, request: Request, schema: Schema) -> Schema | None:
        # Before Gemini 3, a schema and tools cannot go together.
        old = request.target.model.startswith(("gemini-1", "gemini-2"))
        return None if (request.tools and old) or schema.get("type") != "object" else schema

    async def aclose(self) -> None:
        await super().aclose()
        self._client.close()
