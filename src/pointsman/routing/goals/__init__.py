"""The goal heuristic: words are tagged, tags make signals, and signals are weighed."""
