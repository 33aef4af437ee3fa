"""A report as Markdown for a CI job's summary. Text from containers stays plain text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .blocks import Block, FailureBlock, Remark, Table, Verbatim
from .layout import Facts, headline, node_blocks, summary_blocks

_MEANINGFUL = re.compile(r"[\\`*\[\]<>|&~$#@!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//|\w+:)|(?<=www)\.")


def _plain(text: str) -> str:
    """Escapes whatever Markdown or a CI service would read as markup, a link or a mention."""
    return _MEANINGFUL.sub(lambda found: f"\\{found[0]}", " ".join(text.split()))


def _fenced(lines: Sequence[str]) -> str:
    text = "\n".join(lines)
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"\n\n{fence}text\n{text}\n{fence}"


def _block(block: Block) -> str:
    if isinstance(block, Table):
        rows = [block.header, ["---"] * len(block.header), *block.rows]
        table = "\n".join(f"| {' | '.join(map(_plain, row))} |" for row in rows)
        return f"{_plain(block.title)}:\n\n{table}" if block.title else table
    if isinstance(block, Verbatim):
        return f"{_plain(block.title)}:{_fenced(block.lines)}"
    if isinstance(block, FailureBlock):
        commands = _fenced(block.commands) if block.commands else ""
        advice = f"\\\n**Next:** {_plain(block.advice)}" if block.advice else ""
        return f"**Failed:** {_plain(block.seen)}{advice}{commands}"
    if isinstance(block, Remark):
        return _plain(block.text) + (_fenced(block.commands) if block.commands else "")
    return _plain(block)


def as_markdown(report: Facts) -> str:
    """Formats the whole report, with the summary first."""
    parts = [
        f"## {_plain(headline(report))}",
        _plain(f"By {report['operator']} at {report['began']}, in {report['seconds']:.1f} s."),
    ]
    parts += map(_block, summary_blocks(report))
    for node in report["nodes"]:
        if node["verdict"] != "skipped":
            parts += [
                f"### {_plain(node['name'])}: {node['verdict']}",
                *map(_block, node_blocks(report, node, brief=True)),
            ]
    return "\n\n".join(parts) + "\n"
