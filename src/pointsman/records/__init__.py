"""The run store, and what is made from it: reports, traces and what-if costs."""
