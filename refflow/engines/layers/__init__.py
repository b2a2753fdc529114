"""Matrix products, convolution, pooling and normalisation on the host, part by part."""
