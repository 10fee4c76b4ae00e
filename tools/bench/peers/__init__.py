"""The peers' side of each benchmark. Each call has a process of its own."""
