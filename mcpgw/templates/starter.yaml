# Check this file with `mcpgw check --connect`. A running gateway picks up each save.

servers:
  # time:
  #   description: The current time, and time zones
  #   command: [uvx, mcp-server-time]
  #
  # files:
  #   description: Read and write my notes
  #   command: [npx, -y, "@modelcontextprotocol/server-filesystem", ~/notes]
  #
  # github:
  #   description: Issues, pull requests and code on GitHub
  #   url: https://api.githubcopilot.com/mcp/
  #   headers:
  #     Authorization: Bearer ${GITHUB_TOKEN}

# Without `agents`, everything is allowed. With it, only what a rule allows.
# agents:
#   default:
#     allow: {servers: ["*"]}
#     deny:
#       tools: {"*": ["delete_*"]}
#   researcher:
#     allow: {servers: ["*"]}
#     read_only: true
