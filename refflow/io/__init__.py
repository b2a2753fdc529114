"""Files: the golden format, and those of OneFlow."""
