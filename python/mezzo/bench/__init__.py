"""What `mezzo bench` runs. docs/benchmarks.md has the rules."""
