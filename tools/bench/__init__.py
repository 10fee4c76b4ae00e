"""Benchmarks. Every figure is measured beside its peer, in alternating rounds of one run."""
