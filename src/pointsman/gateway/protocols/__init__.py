"""The protocols that clients speak, by their paths below /v1."""

from pointsman.gateway.protocols.base import Protocol
from pointsman.gateway.protocols.chat import Chat
from pointsman.gateway.protocols.messages import Messages
from pointsman.gateway.protocols.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
COUNT_TOKENS = "/messages/count_tokens"
PROTOCOLS: dict[str, Protocol] = {each.path: each for each in (CHAT, RESPONSES, MESSAGES)} | {COUNT_TOKENS: MESSAGES}
