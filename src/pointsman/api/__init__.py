"""The Orchestrator, which wires config, runtime, store and engine together."""
