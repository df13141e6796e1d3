"""Speed, as ratios to peers in one run: `make bench`, or `python -m benchmarks [SECTION ...]`."""
