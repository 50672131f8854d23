"""Plain data that every package shares. It imports only the standard library."""
