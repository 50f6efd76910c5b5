# mcpgw, installed and as a zipapp. Both are made of the wheels in pins.json, so Nix users run the tested versions.
{ pkgs, source, extras }:
let
  inherit (builtins) any attrNames elem filter;
  inherit (pkgs) lib stdenv;
  python = pkgs.python313;

  pins = builtins.fromJSON (builtins.readFile ../pins.json);
  version = builtins.head (builtins.match ''.*__version__ = "([^"]+)".*'' (builtins.readFile ../mcpgw/__init__.py));
  platforms = {
    x86_64-linux = "linux-x86_64";
    aarch64-linux = "linux-aarch64";
    aarch64-darwin = "macos-arm64";
  };
  platform = platforms.${stdenv.hostPlatform.system};
  target = "${platform}/${python.pythonVersion}";

  available = group: pins.requires ? ${group} && !(pins.unavailable.${group} or { }) ? ${target};
  groups = map (group: if available group then group else throw "mcpgw has no extra `${group}` for ${target}") extras;
  wanted = pin: any (group: elem group ([ "core" ] ++ groups)) pin.groups && elem target (pin.targets or [ target ]);

  # The mirror's address ends in packages/source/, and wheels lie beside that folder.
  fetch =
    file:
    pkgs.fetchurl {
      url = "mirror://pypi/../${pins.wheels.${file}.folder}/${file}";
      inherit (pins.wheels.${file}) sha256;
    };
  files = filter (file: wanted pins.wheels.${file}) (attrNames pins.wheels);
  wheels = pkgs.linkFarm "mcpgw-wheels" (lib.genAttrs files fetch);
in
{
  default = stdenv.mkDerivation {
    pname = "mcpgw";
    inherit version;

    nativeBuildInputs = lib.optionals stdenv.hostPlatform.isLinux [ pkgs.autoPatchelfHook ];
    buildInputs = lib.optionals stdenv.hostPlatform.isLinux [ stdenv.cc.cc.lib pkgs.zlib ];
    dontUnpack = true;
    dontStrip = true; # it corrupts the libraries that wheels carry

    # -IS keeps the user's Python settings out without a wrapper, whose variables would reach every server.
    installPhase = ''
      runHook preInstall
      site=$out/lib/mcpgw
      mkdir -p $site $out/bin
      for wheel in ${wheels}/*.whl; do
        ${python.interpreter} -IS -m zipfile -e $wheel $site
      done
      cp -r --no-preserve=mode ${../mcpgw} $site/mcpgw
      ${python.interpreter} -IS -m compileall -fq -x /tests/ --invalidation-mode unchecked-hash $site
      cat > $out/bin/mcpgw <<EOF
      #!${python.interpreter} -IS
      import sys
      sys.path.append("$site")
      from mcpgw.cli import main
      main()
      EOF
      chmod +x $out/bin/mcpgw
      runHook postInstall
    '';

    # Most native modules are imported late, so a missing library would otherwise show only in use.
    doInstallCheck = true;
    installCheckPhase = ''
      runHook preInstallCheck
      $out/bin/mcpgw --version
      PYTHONPATH=$out/lib/mcpgw ${python.interpreter} -BS -c "import aiohttp, cryptography.x509, httptools, \
        markupsafe._speedups, msgspec, numpy, pydantic_core, rapidfuzz.fuzz_cpp, rpds, uvloop, yaml._yaml"
      runHook postInstallCheck
    '';

    meta = {
      description = "A declarative MCP gateway";
      license = lib.licenses.mit;
      mainProgram = "mcpgw";
      platforms = attrNames platforms;
    };
  };

  pyz = pkgs.runCommand "mcpgw-${version}-pyz" { } ''
    ${python.interpreter} -B ${source}/build_zipapp.py --output $out/mcpgw.pyz --platform ${platform} \
      --wheels ${wheels} ${toString (map (group: "--extra ${group}") groups)}
  '';
}
