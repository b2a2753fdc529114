"""What `refflow ops` and the manual show of each op."""
