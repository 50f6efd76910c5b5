"""Our marked blocks in someone else's file. All outside them stays as it is, byte for byte."""

import re

from mcpgw.cli import UsageError

_NOTE = " (written by `mcpgw render-agents-md`; edits inside are lost)"
_MARK = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<!--|#)\s*mcpgw:(begin|end)\b")


def marked(text: str, comment: str = "<!-- {} -->") -> str:
    if any(_MARK.match(line) for line in text.encode().splitlines()):
        raise UsageError("the template writes a line that would mark a block; leave out mcpgw:begin and mcpgw:end")
    return "\n".join([comment.format("mcpgw:begin" + _NOTE), text.strip("\n"), comment.format("mcpgw:end"), ""])


def merged(old: bytes, fresh: bytes, path: str) -> bytes:
    """`old`, with the inside of each block taken from `fresh`, in the line endings that `old` uses."""
    if b"\0" in old:
        raise UsageError(f"{path}: not UTF-8; save the file as UTF-8")
    if not old:
        return fresh
    lines = old.splitlines(keepends=True)
    spans = _spans(lines, path)
    sample = lines[spans[0].start - 1 if spans else 0]
    ending = sample[len(sample.rstrip(b"\r\n")) :] or b"\n"
    new = [line + ending for line in fresh.splitlines()]
    new_spans = _spans(new, path)
    if not spans and len(new_spans) == 1:
        gap = ending * (bool(lines[-1].strip()) + (not old.endswith((b"\n", b"\r"))))
        return old + gap + b"".join(new[new_spans[0].start - 1 :])
    if len(spans) != len(new_spans):
        counts = f"has {len(spans)} marked blocks, and this format has {len(new_spans)}"
        raise UsageError(f"{path}: {counts}; use the --format that it was written with, or name a new file")
    for span, new_span in zip(spans[::-1], new_spans[::-1], strict=True):
        if _bare(lines[span]) != _bare(new[new_span]):
            lines[span] = new[new_span]
    return b"".join(lines)


def _bare(lines: list[bytes]) -> list[bytes]:
    """Without what editors and formatters change: line endings, trailing spaces and blank lines."""
    return [line.rstrip() for line in lines if line.strip()]


def _spans(lines: list[bytes], path: str) -> list[slice]:
    """The lines between each pair of marks. Marks inside a code fence are someone's example."""
    spans, begun, fence = [], 0, b""
    for number, line in enumerate(lines, 1):
        if not begun and (ticks := re.match(rb" {0,3}(`{3,}(?!.*`)|~{3,})", line)):
            fence = b"" if fence and ticks[1].startswith(fence) and line.strip() == ticks[1] else fence or ticks[1]
        elif not fence and (mark := _MARK.match(line)):
            if (mark[1] == b"end") != bool(begun):
                raise UsageError(f"{path}:{number}: mcpgw:begin and mcpgw:end are not in pairs; mend or remove them")
            spans += [slice(begun, number - 1)] if begun else []
            begun = 0 if begun else number
    if begun:
        raise UsageError(f"{path}:{begun}: this mcpgw:begin has no mcpgw:end; add one where the block ends")
    if fence and not spans:
        raise UsageError(f"{path}: a code fence is never closed, and would swallow the block; close it")
    return spans
