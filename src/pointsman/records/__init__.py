"""What is kept of a run, and the views of it."""
