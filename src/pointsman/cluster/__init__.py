"""The runtime on Temporal."""
