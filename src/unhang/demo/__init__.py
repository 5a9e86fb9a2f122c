"""A tour of the guard on real sockets and processes, all on this machine."""
