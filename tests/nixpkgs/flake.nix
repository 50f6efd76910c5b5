# A stand-in for nixpkgs: the few attributes that our flake uses, with the same arguments, on the host's programs.
# The test writes host.json: where bash, Python, the other programs and a local copy of PyPI's files are.
{
  outputs =
    { self }:
    let
      host = builtins.fromJSON (builtins.readFile ./host.json);
      lib = {
        genAttrs = names: make: builtins.listToAttrs (map (name: { inherit name; value = make name; }) names);
        optionals = condition: list: if condition then list else [ ];
        licenses.mit = { };
      };

      packagesFor = system: rec {
        inherit lib;

        runCommand =
          name: attributes: script:
          derivation (attributes // {
            inherit name system;
            inherit (host) PATH;
            builder = host.bash;
            # Without `exit`, bash becomes the last command, and Nix kills that when it closes its output.
            args = [ "-euo" "pipefail" "-c" "${script}\nexit" ];
          });
        placeholderFor = name: runCommand name { } "mkdir $out";

        stdenv = {
          hostPlatform = { inherit system; isLinux = builtins.match ".*-linux" system != null; };
          cc.cc.lib = placeholderFor "gcc-lib";
          mkDerivation =
            { pname, version, meta, installPhase, installCheckPhase, ... }@attributes:
            runCommand "${pname}-${version}" (removeAttrs attributes [ "meta" ]) ''
              runHook() { :; }
              (eval "$installPhase")
              (eval "$installCheckPhase")
            '' // { inherit meta; };
        };

        fetchurl =
          { url, sha256 }:
          derivation {
            name = baseNameOf url;
            system = "builtin";
            builder = "builtin:fetchurl";
            url = builtins.replaceStrings [ "mirror://pypi/" ] [ "file://${host.pypi}/packages/source/" ] url;
            outputHashMode = "flat";
            outputHashAlgo = "sha256";
            outputHash = sha256;
          };

        linkFarm =
          name: entries:
          let
            links = map (file: "ln -s ${entries.${file}} $out/${file};") (builtins.attrNames entries);
          in
          runCommand name { } "mkdir $out; ${toString links}";
        writeText = name: text: runCommand name { inherit text; } ''printf %s "$text" > $out'';
        writeShellScriptBin =
          name: text:
          runCommand name { text = "#!${host.bash}\n${text}"; } ''
            mkdir -p $out/bin
            printf %s "$text" > $out/bin/${name}
            chmod +x $out/bin/${name}
          '';
        mkShell = { packages }: runCommand "nix-shell" { inherit packages; } "touch $out";

        python313 = {
          interpreter = host.python;
          pythonVersion = "3.13";
          withPackages = choose: runCommand "python-env" { packages = choose { pip = placeholderFor "pip"; }; } "mkdir $out";
        };
        actionlint = placeholderFor "actionlint";
        autoPatchelfHook = placeholderFor "auto-patchelf-hook";
        docker-compose = placeholderFor "docker-compose";
        git = placeholderFor "git";
        nginx = placeholderFor "nginx";
        nodejs = placeholderFor "nodejs";
        redis = placeholderFor "redis";
        zlib = placeholderFor "zlib";
      };
    in
    {
      inherit lib;
      legacyPackages = lib.genAttrs [ "x86_64-linux" "aarch64-linux" "aarch64-darwin" ] packagesFor;
    };
}
