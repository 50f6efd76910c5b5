"""The work on text that models get wrong by eye."""

import difflib
import hashlib
import re

from minimal import serve


def count_words(text: str):
    """Count the words, lines and characters in a text."""
    return f"{len(text.split())} words, {len(text.splitlines())} lines, {len(text)} characters"


def diff_texts(old: str, new: str):
    """Compare two texts, and show their differences as a unified diff."""
    return "\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), "old", "new", lineterm=""))


def hash_text(text: str, algorithm: str = "sha256"):
    """Compute the checksum of a text, with sha256, sha1, md5 or another hash."""
    return hashlib.new(algorithm, text.encode()).hexdigest()


def match_regex(pattern: str, text: str):
    """Find all matches of a regular expression in a text."""
    return "\n".join(match[0] for match in re.finditer(pattern, text))


serve("text", count_words, diff_texts, hash_text, match_regex)
