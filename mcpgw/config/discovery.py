"""Which files make up the config."""

import os

from msgspec import Struct

from mcpgw.config.files import Files
from mcpgw.config.plan import Local
from mcpgw.config.problems import ConfigError
from mcpgw.config.trust import is_trusted
from mcpgw.config.variables import Host

HOME_CONFIGS = tuple(f"~/.config/mcp-gateway/config.{extension}" for extension in ("yaml", "yml", "toml", "json"))
LEGACY_HOME = "~/.config/agent-mcp-gateway"
LEGACY_FOLDERS = (".", LEGACY_HOME, "config")  # where agent-mcp-gateway looks
LEGACY_CONFIG, LEGACY_RULES = ".mcp.json", ".mcp-gateway-rules.json"


class Found(Struct, frozen=True):
    path: str
    legacy: bool = False  # found the way agent-mcp-gateway finds it
    by_trust: bool = False  # found in the working folder
    notices: tuple[str, ...] = ()


class NoConfig(ConfigError):
    pass


def find_config(named: str | None, host: Host) -> Found:
    if named == "":
        raise ConfigError("the config's name is empty")
    if named := named or host.environ.get("MCP_GATEWAY_CONFIG"):
        return Found(host.path(named))
    if named := host.environ.get("GATEWAY_MCP_CONFIG"):
        return Found(host.path(named), legacy=True)
    present = [path for path in map(host.path, HOME_CONFIGS) if host.files.exists(path)]
    if present:
        return Found(present[0])
    notices: list[str] = []
    for folder in map(host.path, LEGACY_FOLDERS):
        if host.files.exists(path := os.path.join(folder, LEGACY_CONFIG)):
            by_trust = folder != host.path(LEGACY_HOME)
            if not by_trust or is_trusted(path, host.files):
                return Found(path, True, by_trust, tuple(notices))
            notices.append(_untrusted(path))
    advice = f"no config found; name one, or run `mcpgw init` to write {HOME_CONFIGS[0]}"
    raise NoConfig("\n  ".join([advice, *notices]))


def find_rules(config: Found, named: str | None, host: Host, look: bool, has_own: bool) -> str | None:
    """`look` is for an `mcpServers` file, whose rules may lie in a file that nobody names."""
    if named == "":
        raise ConfigError("the name after --rules is empty")
    if named := named or host.environ.get("GATEWAY_RULES"):
        return host.path(named)
    if not (look or config.legacy):
        return None
    beside = os.path.dirname(config.path)
    folders = [*map(host.path, LEGACY_FOLDERS), beside] if config.legacy else [beside]
    for folder in folders:
        if host.files.exists(path := os.path.join(folder, LEGACY_RULES)):
            vouched = folder == host.path(LEGACY_HOME) or (folder == beside and not config.by_trust)
            if not vouched and not is_trusted(path, host.files):
                raise ConfigError(_untrusted(path))
            return path
    if config.legacy and not has_own:
        raise ConfigError(
            f"{config.path}: no {LEGACY_RULES} was found for it in {', '.join(dict.fromkeys(folders))}; "
            "set GATEWAY_RULES, or name the config as an argument to run it without rules"
        )
    return None


def _untrusted(path: str) -> str:
    return f"{path} is in the working folder, and is new or has changed; read it, then run `mcpgw trust` there"


def gateway_arguments(argv: tuple[str, ...]) -> tuple[str, ...] | None:
    """What follows mcpgw in a command that starts it."""
    for at, word in enumerate(argv):
        if "mcpgw" in word:
            name = os.path.basename(word).removesuffix(".exe")
            launched = word == name and (argv[at - 1] == "-m" or os.path.basename(argv[0]) in ("uvx", "uv", "pipx"))
            if name.endswith(".pyz") or (name == "mcpgw" and (at == 0 or launched)):
                return argv[at + 1 :]
    return None


def starts_gateway_on(config_path: str, server: Local) -> bool:
    """Whether this is plainly mcpgw on that config. A start that hides in a script is caught by MCPGW_PARENTS."""
    words = gateway_arguments(server.argv)
    if words is None:
        return False
    named = None
    for before, word in zip(("", *words), words, strict=False):
        if word.startswith("--config="):
            named = word.partition("=")[2]
        elif (
            word != "serve" and not word.startswith("-") and before not in ("--rules", "--agent", "--surface", "--http")
        ):
            named = word
    try:
        return os.path.samefile(find_config(named, Host(server.env, server.cwd, Files())).path, config_path)
    except (ConfigError, OSError):
        return False
