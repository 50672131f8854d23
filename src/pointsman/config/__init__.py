"""The typed settings model, and the files that hold it."""
