{
  description = "A declarative MCP gateway that ships as one file";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixpkgs-unstable";

  outputs =
    { self, nixpkgs }:
    let
      systems = [
        "x86_64-linux"
        "aarch64-linux"
        "aarch64-darwin"
      ];
      forEachSystem = make: nixpkgs.lib.genAttrs systems (system: make system nixpkgs.legacyPackages.${system});
      build = pkgs: extras: import ./nix/packages.nix { inherit pkgs extras; source = self; };
    in
    {
      packages = forEachSystem (system: pkgs: build pkgs [ ]);

      apps = forEachSystem (system: pkgs: {
        default = {
          type = "app";
          program = "${self.packages.${system}.default}/bin/mcpgw";
          meta.description = "Run mcpgw";
        };
      });

      # A gateway with its config built in. Everyone can read the store, so write a secret as "$<VARIABLE>".
      lib.mkGateway =
        { pkgs, settings, name ? "mcpgw", extras ? [ ] }:
        let
          config = pkgs.writeText "${name}.json" (builtins.toJSON settings);
        in
        pkgs.writeShellScriptBin name ''
          exec ${(build pkgs extras).default}/bin/mcpgw --config ${config} "$@"
        '';

      checks = forEachSystem (system: pkgs: {
        inherit (self.packages.${system}) pyz;
        gateway = import ./nix/check.nix { inherit pkgs; inherit (self.lib) mkGateway; };
      });

      # What `python -m tools.check` needs and cannot take from PyPI or npm.
      devShells = forEachSystem (system: pkgs: {
        default = pkgs.mkShell {
          packages = [
            (pkgs.python313.withPackages (python: [ python.pip ]))
            pkgs.actionlint
            pkgs.docker-compose
            pkgs.git
            pkgs.nginx
            pkgs.nodejs
            pkgs.redis
          ];
        };
      });
    };
}
