"""One tracer, one executor and the passes between them, for lazy jobs, nn.Graph and goldens."""
