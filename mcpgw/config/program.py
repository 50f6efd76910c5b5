"""The words that run this very program, from any folder and with any PATH."""

import os
import sys


def program() -> list[str]:
    spec = sys.modules["__main__"].__spec__
    if spec and spec.parent == "mcpgw":
        return [sys.executable, "-m", "mcpgw"]
    path = os.path.abspath(sys.argv[0])
    return [sys.executable, path] if spec and not os.path.exists(path + ".exe") and path[-4:] != ".exe" else [path]
