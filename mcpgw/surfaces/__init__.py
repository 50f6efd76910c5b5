"""What clients see: the gateway's own tools, and the servers' tools, prompts and resources."""
