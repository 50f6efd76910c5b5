# The config of both replicas in ../compose.yaml. They reload it when you save.
servers:
  time:
    description: The time in any time zone
    command: [uvx, mcp-server-time]
jobs:
  store: redis://valkey:6379
