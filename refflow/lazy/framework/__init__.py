"""How jobs are traced and run. The modules above this package are the names under `flow`."""
