"""Puts cases to a backend: the protocol, its processes, and folders of results."""
