"""What a local server finds in its environment."""

import io
from collections.abc import Mapping

from mcpgw.config.problems import ConfigError

PARENTS = "MCPGW_PARENTS"  # the configs of the gateways above a process, one a line

# Enough for npx, uvx and docker, behind a proxy or with private certificates. Compared in upper case.
BASE_NAMES = frozenset(
    """
    PATH HOME USER LOGNAME SHELL TERM LANG LANGUAGE TZ TMPDIR TMP TEMP
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_USE_ENV_PROXY
    SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
    DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY CONTAINER_HOST
    NVM_DIR VOLTA_HOME PNPM_HOME BUN_INSTALL DENO_DIR PYENV_ROOT ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR
    JAVA_HOME DOTNET_ROOT GOPATH GOROOT CARGO_HOME RUSTUP_HOME NIX_PATH NIX_LD NIX_LD_LIBRARY_PATH LOCALE_ARCHIVE
    APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) COMSPEC PATHEXT SYSTEMDRIVE SYSTEMROOT WINDIR
    HOMEDRIVE HOMEPATH USERNAME USERPROFILE PROCESSOR_ARCHITECTURE
    MCPGW_CACHE MCPGW_STATE
    """.split()  # noqa: SIM905
)
BASE_PREFIXES = ("LC_", "XDG_", "UV_", "PIP_", "NPM_CONFIG_")
_SECRET_WORDS = ("TOKEN", "SECRET", "PASS", "KEY", "AUTH", "CREDENTIAL", "OTP")


def base_environment(environ: Mapping[str, str], config_path: str) -> dict[str, str]:
    base = {
        name: value
        for name, value in environ.items()
        if name.upper() in BASE_NAMES or (name.upper().startswith(BASE_PREFIXES) and not sounds_secret(name))
    }
    return base | {PARENTS: "\n".join([*parents(environ), config_path])}


def parents(environ: Mapping[str, str]) -> list[str]:
    return environ.get(PARENTS, "").splitlines()


def sounds_secret(name: str) -> bool:
    return any(word in name.upper() for word in _SECRET_WORDS)


def parse_env_file(path: str, text: str) -> dict[str, str]:
    """Values are taken as they are: a `$` in a password is not a reference."""
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            typed = binding.original.string
            line = binding.original.line + typed.count("\n", 0, len(typed) - len(typed.lstrip()))
            raise ConfigError(f'{path}:{line}: write NAME=value, or NAME="value" with both quotes')
        if binding.key and binding.value is not None:
            values[binding.key] = binding.value
    return values
