"""Ops that rearrange, cut or join elements, and compute none."""
