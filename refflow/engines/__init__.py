"""What a primitive can run on: numpy, CUDA, error bounds, or shapes alone."""
