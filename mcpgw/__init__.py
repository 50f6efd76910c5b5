"""A declarative MCP gateway.

    file --load--> Config --compile--> Plan --> core <--> upstream servers
                                                 ^
                                    stdio, HTTP, command line

Imports only go down this list: cli, front, surfaces, core, catalog, upstream, config, protocol, templates.
"""

__version__ = "0.1.0"
