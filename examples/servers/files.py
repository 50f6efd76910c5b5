"""Read and search the files under the working folder. Hidden ones, such as .env, stay out of reach."""

from itertools import islice
from pathlib import Path

from minimal import serve

ROOT = Path.cwd().resolve()


def reachable(path):
    path = path.resolve()
    return path.is_relative_to(ROOT) and not any(part.startswith(".") for part in path.relative_to(ROOT).parts)


def matching(pattern):
    return (path for path in ROOT.glob(pattern) if reachable(path) and path.is_file())


def list_files(pattern: str = "*"):
    """List the files that match a glob, such as **/*.py."""
    return "\n".join(sorted(str(path.relative_to(ROOT)) for path in islice(matching(pattern), 500)))


def read_file(path: str):
    """Read a text file."""
    if not reachable(ROOT / path):
        raise PermissionError("the file is hidden, or outside the working folder")
    return (ROOT / path).read_text(encoding="utf-8")


def search_files(text: str, pattern: str = "**/*"):
    """Find the lines that contain some text, in all files that match a glob."""
    hits = (
        f"{path.relative_to(ROOT)}:{number}: {line[:200]}"
        for path in matching(pattern)
        if path.stat().st_size < 1_000_000
        for number, line in enumerate(path.read_text(encoding="utf-8", errors="replace").splitlines(), 1)
        if text in line
    )
    return "\n".join(islice(hits, 100))


serve("files", list_files, read_file, search_files)
