"""Benchmark ppl_models against peer libraries: `./run python -m benchmarks [WORKLOAD ...] [--quick]`."""
