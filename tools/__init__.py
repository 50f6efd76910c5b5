"""What builds and checks mcpgw. None of it is installed with the package."""
