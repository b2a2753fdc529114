"""Answers to the cases, and the stored sets of them."""
