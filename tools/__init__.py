"""What builds and checks mcpgw. None of it is installed with the package."""

import sys

if sys.version_info < (3, 11):  # noqa: UP036 (or an import would fail less clearly)
    sys.exit("mcpgw needs Python 3.11 or newer.")
