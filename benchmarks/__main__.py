"""Run a benchmark: `python -m benchmarks [NAME] [OPTIONS]`. Each takes --help. Linux only.

Without a name it is `compare`. It installs what it needs; Node and Python 3.12 come from micromamba, or else PATH.
"""

import os
import shlex
import subprocess
import sys

from tools.check import BIN, install_tools
from tools.wheels import DEV_CACHE, ROOT

words = sys.argv[1:]
name = words.pop(0) if words and (ROOT / "benchmarks" / f"{words[0]}.py").exists() else "compare"
install_tools()
if "MCPGW" not in os.environ:
    built = DEV_CACHE / "benchmarked.pyz"
    subprocess.run([sys.executable, ROOT / "build_zipapp.py", "--output", built], check=True, stdout=sys.stderr)
    os.environ["MCPGW"] = shlex.join([str(BIN / "python"), str(built)])  # in a virtual environment, like the rivals
os.chdir(ROOT)
os.execv(BIN / "python", [BIN / "python", "-m", f"benchmarks.{name}", *words])
