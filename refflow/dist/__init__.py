"""Placements and layouts, the choice of a signature, boxing plans and transports."""
