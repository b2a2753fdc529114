"""Cases beyond the shipped set: cut from a program, or drawn at random."""
