"""Wire formats: one request in, one reply or one classified failure out."""
