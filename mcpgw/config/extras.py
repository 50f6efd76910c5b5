"""The optional dependencies that some settings need."""

from importlib.util import find_spec

_MODULES = {"redis": ("redis",), "semantic": ("huggingface_hub", "onnxruntime", "tokenizers")}


def missing(extra: str) -> str | None:
    """How to get the extra, if this copy of mcpgw lacks it."""
    if all(map(find_spec, _MODULES[extra])):
        return None
    return (
        f"it needs the `{extra}` extra. Build the file with `python build_zipapp.py --extra {extra}`, "
        f"or run `pip install '.[{extra}]'` in a checkout"
    )
