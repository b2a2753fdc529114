"""From declarations to cases: the calls and inputs that a backend is given."""
