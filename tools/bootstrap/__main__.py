import sys

if sys.version_info < (3, 11):  # noqa: UP036 (any Python must be able to say this)
    sys.exit("mcpgw: this is Python " + sys.version.split()[0] + "; run this file with Python 3.11 or newer")
exec(globals()["__loader__"].get_data("launch.py"))
