"""The model client: fallback, retries, circuit breaking, rate limits, timeouts and the budget."""
