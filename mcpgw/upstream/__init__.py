"""A server's life, and the transports that reach it."""
