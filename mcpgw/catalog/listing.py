"""What one server offers, reduced to what the gateway reads. Definitions stay as the server sent them."""

from typing import Any

from msgspec import Raw, Struct


class Tool(Struct, frozen=True, array_like=True, gc=False):
    name: str
    summary: str  # the first sentence of its description
    signature: str  # its parameters, on one line
    read_only: bool
    parameters: tuple[str, ...]
    required: tuple[str, ...]
    containers: tuple[str, ...]  # parameters that want an object or an array, and never a string
    flaw: str  # why a strict client would refuse its schema, if it would
    definition: Raw


class Listing(Struct, frozen=True):
    digest: str  # changes whenever anything below, but `listed_at`, does
    listed_at: float
    version: str  # the protocol revision that the server speaks
    capabilities: dict[str, Any]
    instructions: str
    tools: dict[str, Tool]
    prompts: dict[str, Raw]  # by name
    resources: dict[str, Raw]  # by URI
    templates: dict[str, Raw]  # by URI template
