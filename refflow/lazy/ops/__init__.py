"""The one module of OneFlow's `ops` package that programs import by name."""
