"""How a job is traced and run. The rest of the lazy API builds on this, and never the reverse."""
