"""A model with a small context window, whose summaries keep every word such as "fact12"."""

import re

from support.servers import Fail, tokens

WINDOW = 4_000
FILLER = "the quick brown fox jumps over a lazy dog and runs far away " * 20


def is_summary(seen):
    return "You summarise" in seen.system


def summaries(server):
    return [seen for seen in server.requests if is_summary(seen) and seen.input_tokens]


def limited(reply, window=WINDOW):
    """A script that refuses a long prompt as OpenAI does, writes the summaries, and otherwise gives `reply`."""

    def script(seen):
        if (count := tokens(seen.text)) > window:
            limit = f"This model's maximum context length is {window} tokens."
            return Fail(400, f"{limit} However, your messages resulted in {count} tokens.")
        if is_summary(seen):
            return "Summary: " + " ".join(dict.fromkeys(re.findall(r"fact\d+", seen.text)))
        return reply(seen) if callable(reply) else reply

    return script
