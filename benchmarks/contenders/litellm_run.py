from harness import INSTRUCTIONS, MODEL, QUESTION, VARIANTS, measure

MESSAGES = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]


def runner(urls, streamed=False, **settings):
    from litellm import Router

    deployments = [
        {"model_name": name, "litellm_params": {"model": f"openai/{MODEL}", "api_base": url}, "model_info": info}
        for name, url, info in urls
    ]
    router = Router(model_list=deployments, **settings)

    async def whole():
        return (await router.acompletion("main", MESSAGES)).choices[0].message.content

    async def in_pieces():
        pieces = await router.acompletion("main", MESSAGES, stream=True)
        return "".join([choice.delta.content or "" async for piece in pieces for choice in piece.choices])

    return in_pieces if streamed else whole


def guarded(primary, backup):
    tuned = {"num_retries": 0, "allowed_fails": 0, "cooldown_time": 30} if "tuned" in VARIANTS else {}
    return runner([("main", primary, {}), ("spare", backup, {})], fallbacks=[{"main": ["spare"]}], **tuned)


measure(lambda url, streamed: runner([("main", url, {})], streamed), guarded)
