"""Training, storage, sweeps, reports and benchmarks: all that touches files or clocks."""
