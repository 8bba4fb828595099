"""The allocator beside glibc's, mimalloc, jemalloc and tcmalloc: `python -m benchmarks.allocator --help`."""
