"""Functions of one element of each input."""
