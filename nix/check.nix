# A gateway made by mkGateway searches and calls a server, and renders AGENTS.md.
{ pkgs, mkGateway }:
let
  gateway = mkGateway {
    inherit pkgs;
    settings.servers.text.command = [ pkgs.python313.interpreter "${../examples/servers}/text.py" ];
  };
in
pkgs.runCommand "mcpgw-check" { } ''
  export MCPGW_CACHE=$PWD/cache MCPGW_STATE=$PWD/state
  mcpgw=${gateway}/bin/mcpgw
  $mcpgw search "count words" | grep text::count_words
  $mcpgw call text::count_words '{"text": "one two"}' | grep "2 words"
  $mcpgw render-agents-md | grep gateway_search
  touch $out
''
