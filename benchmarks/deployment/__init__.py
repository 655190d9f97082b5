"""The parts of `benchmarks.runtimes`: writing each converter's files, and running them in each runtime."""
