"""Put the unpacked folders on the path, and run mcpgw."""

import _imp
import os
import sys

read = globals()["__loader__"].get_data


def load(name: str) -> "dict[str, Any]":
    namespace = {"__name__": name}
    exec(read(name + ".py"), namespace)
    return namespace


def claim(folder: str) -> bool:
    """Keep the folder from being pruned while this process lives. False if it is not there."""
    marker = os.path.join(folder, ".used")
    try:
        held = os.open(marker, os.O_RDWR)
        if sys.platform != "win32":  # there, an open file is enough
            import fcntl

            fcntl.flock(held, fcntl.LOCK_SH)
        os.utime(marker)  # fails if it was pruned while we waited
    except FileNotFoundError:
        return False
    return True


def prepare() -> list[str]:
    interpreter = _imp.extension_suffixes()[0]
    if sys.platform == "darwin":  # its suffix leaves out the CPU
        interpreter += "." + os.uname().machine
    root = load("folders")["cache_dir"]("unpacked")
    code, wheels = read("ids").decode().split()
    folders = [os.path.join(root, code), os.path.join(root, wheels + interpreter)]
    while not all(map(claim, folders)):
        load("unpack")["unpack"](read, interpreter, *folders)
    return folders


TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Neither PYTHONPATH nor installed packages may stand in for what is bundled. The environment stays as it is.
stdlib = os.path.dirname(os.__file__)
sys.path[:] = [stdlib, *(path for path in sys.path if os.path.basename(path) in ("lib-dynload", "DLLs"))]
sys.dont_write_bytecode, sys.pycache_prefix = False, None
try:
    sys.path += prepare()
except OSError as error:
    sys.exit(f"mcpgw: cannot unpack: {error}")
if sys.platform == "win32":  # pywin32 needs its .pth file
    import site

    site.addsitedir(sys.path[-1])

from mcpgw.cli import main  # noqa: E402

main()
