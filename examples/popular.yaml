# yaml-language-server: $schema=../schemas/config.schema.json
# Popular servers. A server whose variable is unset is reported as unavailable, and the others still work.
#   mcpgw check examples/popular.yaml --connect
servers:
  github:
    description: Issues, pull requests and code on GitHub
    url: https://api.githubcopilot.com/mcp/
    headers:
      Authorization: Bearer ${GITHUB_TOKEN}

  docs:
    description: Current documentation of libraries
    url: https://mcp.context7.com/mcp

  notion:
    description: Pages and databases in Notion
    url: https://mcp.notion.com/mcp # run `mcpgw login notion` once

  files:
    description: Read and write the files under the working folder
    command: [npx, -y, "@modelcontextprotocol/server-filesystem", .]

  git:
    description: History, diffs and commits of local repositories
    command: [uvx, mcp-server-git]
    exclude_tools: [git_reset]

  browser:
    description: Drive a web browser
    command: [npx, -y, "@playwright/mcp", --headless]
    idle_timeout_ms: 900000
    startup_timeout_ms: 120000 # the first start downloads it

  postgres:
    description: Query the application's database
    command: [uvx, postgres-mcp, --access-mode=restricted]
    env:
      DATABASE_URI: ${DATABASE_URL}
    timeout_ms: 120000

pinned: ["git::git_status"]

search:
  synonyms:
    ticket: [issue]
