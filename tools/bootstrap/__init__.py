"""The code that starts mcpgw.pyz. The other three files lie at the top of the archive.

Native modules cannot be imported from a zip, so the first start unpacks two folders into the cache, each named for
its content: our code, and the wheels for this Python. An upgrade that keeps its dependencies reuses the second.

Nothing in the archive has bytecode, so each start pays to compile what it runs. Hence three steps: `__main__` (which
zipimport compiles twice) is a few lines, `launch` is the warm path, and `unpack` is read only when a folder is missing.
"""
