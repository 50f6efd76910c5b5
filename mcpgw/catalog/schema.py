"""Looking into a JSON Schema that may be malformed."""

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]


def member(schema: object, key: str, kind: type) -> Any:
    """The value at this key, or an empty one if it is of another kind: servers put anything anywhere."""
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()


def target(root: Schema, reference: object) -> Any:
    """Where a reference leads. One that is no pointer into this schema is not followed, and allows anything."""
    if not isinstance(reference, str):
        return None
    if reference != "#" and not reference.startswith("#/"):
        return True
    found: Any = root
    for step in reference.split("/")[1:]:
        if isinstance(found, list):
            found = {str(at): item for at, item in enumerate(found)}
        found = found.get(unquote(step).replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found
