"""How clients reach the gateway: stdio and HTTP."""
