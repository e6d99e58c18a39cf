"""The benchmark's driver. doc/performance.md gives its method and its results."""
