"""Matrix products, convolution and normalisation on the host, in parts that fit in a cache."""
