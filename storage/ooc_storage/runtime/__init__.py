"""What a call runs on: memory, threads, workers, progress reports and compiled kernels."""
