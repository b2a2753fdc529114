"""Checkpoints: OneFlow's folders and pickles, and PyTorch's archives. Loading runs no code."""
