"""The conformance suite. This file imports nothing, since workers load the package anywhere."""
