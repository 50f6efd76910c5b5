"""How the gateway's own tools are declared."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.json import Decoder

from mcpgw.core.operation import Outcome

Milliseconds = Annotated[float, Meta(ge=0, le=1e12)]  # 0, like null, asks for the default

STRING, INTEGER, BOOLEAN, OBJECT = ({"type": name} for name in ("string", "integer", "boolean", "object"))
ARGS = {**OBJECT, "additionalProperties": True}  # some clients narrow a bare object to an empty one
READS = {"readOnlyHint": True}  # without it, a client must assume the worst, which is true of a tool that calls others


class Given(Struct, kw_only=True, gc=False):
    """A tool's arguments. Unknown ones are ignored."""

    agent_id: str | None = None


class OwnTool:
    def __init__(
        self,
        name: str,
        description: str,
        properties: dict[str, Any],
        given: type[Given],
        run: Callable[..., Outcome],  # takes the Operation and a `given`
        annotations: dict[str, bool] | None = None,
    ) -> None:
        self.name, self.run, self._given = name, run, given
        self._description, self._properties, self._annotations = description, properties, annotations
        self.decoder: Decoder[Given] = Decoder(given, strict=False)  # models write 5 as "5"

    def definition(self, with_agent_id: bool) -> dict[str, Any]:
        fields = self._given.__struct_fields__
        required = fields[: len(fields) - len(self._given.__struct_defaults__)]
        schema: dict[str, Any] = {"type": "object", "properties": dict(self._properties)}
        if with_agent_id:
            schema["properties"]["agent_id"] = STRING
        if required:
            schema["required"] = required
        definition = {"name": self.name, "description": self._description, "inputSchema": schema}
        return {**definition, "annotations": self._annotations} if self._annotations else definition
