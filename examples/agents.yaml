# yaml-language-server: $schema=../schemas/config.schema.json
# Rules for three agents. Each client pins its own: `mcpgw examples/agents.yaml --agent reviewer`.
#   mcpgw -c examples/agents.yaml explain reviewer
servers:
  files:
    description: Read and write the files under the working folder
    command: [npx, -y, "@modelcontextprotocol/server-filesystem", .]
  git:
    description: History, diffs and commits of local repositories
    command: [uvx, mcp-server-git]
  time:
    description: The current time, and time zones
    command: [uvx, mcp-server-time]
    scope: shared # it holds no state, so one process serves every agent

agents:
  researcher:
    description: Reads, and changes nothing
    allow:
      servers: ["*"]
    read_only: true

  reviewer:
    description: Reads this repository's history, and writes notes in reviews/
    allow:
      servers: [files, git]
      tools:
        files: ["read_*", "list_*", write_file]
        git: [git_status, git_log, git_show, "git_diff*"]
      args:
        "git::*": {repo_path: ["${workspaceFolder}"]}
        "files::write_file": {path: ["${workspaceFolder}/reviews/*"]}
    rate_limit: 120

  developer:
    description: May do all but discard work
    allow:
      servers: ["*"]
    deny:
      tools:
        git: [git_reset, git_checkout]

defaults:
  deny_on_missing_agent: true
