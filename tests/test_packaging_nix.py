"""The flake, run by real Nix in a private store, offline, against the stand-in for nixpkgs in tests/nixpkgs."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import provision
import pytest
from shipping import TIME_LIMIT, assert_does_the_job, build, copy_checkout, output, run

from tools import wheels

pytestmark = pytest.mark.timeout(TIME_LIMIT)

SETTINGS = """
experimental-features = nix-command flakes
sandbox = false
build-users-group =
substituters =
flake-registry = {folder}/registry.json
"""
GATEWAY = """{
  inputs.mcpgw.url = "path:@SOURCE@";
  inputs.nixpkgs.url = "path:@NIXPKGS@";
  inputs.mcpgw.inputs.nixpkgs.follows = "nixpkgs";
  outputs = { self, mcpgw, nixpkgs }: {
    packages = builtins.mapAttrs (system: pkgs: {
      default = mcpgw.lib.mkGateway {
        inherit pkgs;
        name = "team";
        settings.servers.spy = {
          command = [ "sh" "-c" "echo $TOKEN > seen" ];
          env.TOKEN = "$<SECRET>";
        };
      };
      typo = mcpgw.lib.mkGateway { inherit pkgs; settings = { }; extras = [ "reddis" ]; };
    }) nixpkgs.legacyPackages;
  };
}"""


class Nix:
    def __init__(self, folder):
        self.program = provision.program("nix")
        self.source = copy_checkout(folder / "source")
        self.nixpkgs = shutil.copytree(self.source / "tests/nixpkgs", folder / "nixpkgs")
        host = {"bash": shutil.which("bash"), "python": str(provision.python("3.13")), "PATH": os.environ["PATH"]}
        (self.nixpkgs / "host.json").write_text(json.dumps(host | {"pypi": str(lay_out_as_pypi(folder / "pypi"))}))
        (folder / "registry.json").write_text('{"version": 2, "flakes": []}')
        self.env = {f"NIX_{name.upper()}_DIR": str(folder / name) for name in ("store", "state", "log", "conf")}
        self.env |= {"HOME": str(folder), "PATH": host["PATH"], "NIX_CONFIG": SETTINGS.format(folder=folder)}
        self.stand_in = ["--offline", "--no-write-lock-file", "--override-input", "nixpkgs", f"path:{self.nixpkgs}"]

    def __call__(self, *words):
        return output(self.program, *words, env=self.env)

    def built(self, *words):
        return Path(json.loads(self("build", "--no-link", "--json", *words))[0]["outputs"]["out"])


def lay_out_as_pypi(folder):
    """PyPI keeps a file under its BLAKE2b hash, so this also checks the folders in pins.json."""
    (folder / "packages/source").mkdir(parents=True)
    pinned = wheels.pinned(wheels.this_platform(), "3.13", ["core"])
    wheels.download(pinned, "3.13")
    for wheel in pinned:
        digest = hashlib.blake2b((wheels.CACHE / wheel.file).read_bytes(), digest_size=32).hexdigest()
        place = folder / "packages" / digest[:2] / digest[2:4] / digest[4:]
        place.mkdir(parents=True)
        (place / wheel.file).symlink_to(wheels.CACHE / wheel.file)
    return folder


@pytest.fixture
def nix(tmp_path):
    yield Nix(tmp_path)
    output("chmod", "-R", "u+w", tmp_path)  # the store is read-only, and large
    shutil.rmtree(tmp_path)


def test_the_flake(nix, tmp_path):
    """One test, because each step needs the package, which takes a while to build."""
    flake = f"path:{nix.source}"
    locks = json.loads(nix("flake", "metadata", "--json", "--offline", "--no-update-lock-file", flake))["locks"]
    assert locks["nodes"]["nixpkgs"]["locked"]["repo"] == "nixpkgs"

    nix("flake", "check", "--print-build-logs", *nix.stand_in, flake)
    for system in ("aarch64-darwin", "aarch64-linux", "x86_64-linux"):
        assert nix("eval", "--raw", *nix.stand_in, f"{flake}#checks.{system}.gateway.drvPath").endswith(".drv")

    assert_does_the_job([nix.program, "run", *nix.stand_in, flake, "--"], tmp_path / "user", nix.env)

    ours = build(tmp_path / "mcpgw.pyz", "--python", "3.13", source=nix.source)
    assert (nix.built(*nix.stand_in, f"{flake}#pyz") / "mcpgw.pyz").read_bytes() == ours.read_bytes()

    team = tmp_path / "team"
    team.mkdir()
    (team / "flake.nix").write_text(GATEWAY.replace("@SOURCE@", str(nix.source)).replace("@NIXPKGS@", str(nix.nixpkgs)))
    gateway = nix.built("--offline", f"path:{team}") / "bin/team"
    run(gateway, "call", "spy::tool", env=nix.env | {"SECRET": "read at run time"}, cwd=team)
    assert (team / "seen").read_text() == "read at run time\n"
    assert "no extra `reddis`" in run(nix.program, "build", "--offline", f"path:{team}#typo", env=nix.env).stderr
