"""The search index as it is stored. `indexer` builds it, and `ranker` reads it."""

from msgspec import Raw, Struct

VERSION = 2  # raise it whenever the same tools would give another index


class Posting(Struct, array_like=True, gc=False):
    """The tools that have one term. Those that have it in their name come first."""

    rarity: float  # its inverse document frequency
    tools: bytes  # an array("I") of their numbers
    strengths: bytes  # for each, BM25F's saturated frequency, in hundredths
    named: int  # how many have it in their name


class Index(Struct, gc=False):
    """Tools are numbered in the catalog's order."""

    names: list[str]
    owners: list[int]  # each tool's place in `servers`
    servers: list[str]
    name_lengths: bytes  # in terms
    words: list[str]  # as they were written, sorted: what prefixes and typos are matched against
    postings: dict[str, Raw]  # by term, or pair of terms; each is a Posting, decoded when a query needs it
    spellings: dict[str, tuple[int, ...]]  # by a name's words, joined
