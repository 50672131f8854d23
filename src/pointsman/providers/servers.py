"""Each built-in provider's address, the protocols that it speaks and how it departs from them, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pointsman.core.endpoints import WireProtocol


@dataclass(frozen=True, slots=True)
class ServerProfile:
    url: str | None = None
    # The variables that may replace `url`.
    url_variables: tuple[str, ...] = ()
    # Where the API starts, for an address that is only a host.
    api_root: str = ""
    # What it speaks at `url`. A self-hosted server's other protocols depend on its version, so they are not assumed.
    protocols: tuple[WireProtocol, ...] = ("chat",)
    # The path from the host, for a protocol that is not served beside the others.
    paths: Mapping[WireProtocol, str] = field(default_factory=dict)
    # Its id in genai-prices, if that is not its name.
    listed_as: str | None = None
    # It sets its own prices and windows for other makers' models.
    resells: bool = False
    self_hosted: bool = False
    pdfs: bool = True
    tool_choice: bool = True
    stream_options: bool = True
    # It constrains a reply to JSON, but not to a schema.
    json_only: bool = False
    # The fields that turn reasoning off, if the effort "none" does not.
    reasoning_off: Mapping[str, Any] = field(default_factory=dict)
    # The only name that it reads the output cap under.
    cap_field: str | None = None
    # It drops input that does not fit, and answers anyway.
    truncates_input: bool = False
    # It closes the connection just after each stream, without saying that it will.
    drops_connections: bool = False


_OPENAI: tuple[WireProtocol, ...] = ("chat", "responses")
_WITH_MESSAGES: tuple[WireProtocol, ...] = ("chat", "messages")
_THINKING_DISABLED = {"thinking": {"type": "disabled"}}

# By provider, or by the Server header of a response.
_SERVERS = {
    "openai": ServerProfile("https://api.openai.com/v1", ("OPENAI_BASE_URL",), protocols=_OPENAI),
    "anthropic": ServerProfile("https://api.anthropic.com", ("ANTHROPIC_BASE_URL",), protocols=("messages",)),
    "gemini": ServerProfile(
        "https://generativelanguage.googleapis.com", ("GOOGLE_GEMINI_BASE_URL",), protocols=(), listed_as="google"
    ),
    "bedrock": ServerProfile(
        None, ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"), protocols=(), listed_as="aws", resells=True
    ),
    "azure": ServerProfile(None, ("AZURE_OPENAI_ENDPOINT",), protocols=_OPENAI),
    "openrouter": ServerProfile(
        "https://openrouter.ai/api/v1", protocols=(*_OPENAI, "messages"), resells=True, cap_field="max_tokens"
    ),
    "deepseek": ServerProfile(
        "https://api.deepseek.com",
        protocols=_WITH_MESSAGES,
        paths={"messages": "/anthropic/v1/messages"},
        pdfs=False,
        json_only=True,
        reasoning_off=_THINKING_DISABLED,
        cap_field="max_tokens",
    ),
    "groq": ServerProfile(
        "https://api.groq.com",
        ("GROQ_BASE_URL",),
        "/openai/v1",
        resells=True,
        pdfs=False,
        cap_field="max_completion_tokens",
    ),
    "mistral": ServerProfile(
        "https://api.mistral.ai", api_root="/v1", pdfs=False, stream_options=False, cap_field="max_tokens"
    ),
    "xai": ServerProfile("https://api.x.ai", api_root="/v1", protocols=_OPENAI, listed_as="x-ai", pdfs=False),
    "together": ServerProfile("https://api.together.xyz", api_root="/v1", resells=True, pdfs=False),
    "fireworks": ServerProfile("https://api.fireworks.ai", api_root="/inference/v1", resells=True, pdfs=False),
    "cerebras": ServerProfile(
        "https://api.cerebras.ai", api_root="/v1", resells=True, pdfs=False, cap_field="max_completion_tokens"
    ),
    "moonshot": ServerProfile(
        "https://api.moonshot.ai",
        api_root="/v1",
        protocols=_WITH_MESSAGES,
        paths={"messages": "/anthropic/v1/messages"},
        listed_as="moonshotai",
        reasoning_off=_THINKING_DISABLED,
        pdfs=False,
        json_only=True,
    ),
    "qwen": ServerProfile(
        "https://dashscope-intl.aliyuncs.com",
        api_root="/compatible-mode/v1",
        protocols=_WITH_MESSAGES,
        paths={"messages": "/apps/anthropic/v1/messages"},
        reasoning_off={"enable_thinking": False},
        resells=True,
        pdfs=False,
        json_only=True,
    ),
    "zai": ServerProfile(
        "https://api.z.ai",
        api_root="/api/paas/v4",
        protocols=_WITH_MESSAGES,
        paths={"messages": "/api/anthropic/v1/messages"},
        reasoning_off=_THINKING_DISABLED,
        pdfs=False,
        json_only=True,
    ),
    "huggingface": ServerProfile("https://router.huggingface.co", api_root="/v1", resells=True, pdfs=False),
    "ollama": ServerProfile(
        "http://127.0.0.1:11434",
        ("OLLAMA_BASE_URL",),
        "/v1",
        self_hosted=True,
        pdfs=False,
        tool_choice=False,
        cap_field="max_tokens",
        truncates_input=True,
    ),
    "lmstudio": ServerProfile("http://127.0.0.1:1234", ("LMSTUDIO_BASE_URL",), "/v1", self_hosted=True, pdfs=False),
    "vllm": ServerProfile(
        "http://127.0.0.1:8000",
        ("VLLM_BASE_URL",),
        "/v1",
        self_hosted=True,
        pdfs=False,
        reasoning_off={"chat_template_kwargs": {"enable_thinking": False}},
    ),
    "local": ServerProfile(protocols=(), self_hosted=True),
    "object": ServerProfile(protocols=()),
    "llama.cpp": ServerProfile(drops_connections=True),
}
_USUAL_SERVER = ServerProfile()


def server_profile(name: str) -> ServerProfile:
    return _SERVERS.get(name, _USUAL_SERVER)
