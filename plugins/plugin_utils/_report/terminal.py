"""A report as aligned text."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from .blocks import Block, FailureBlock, Remark, Table, Verbatim
from .layout import Facts, headline, node_blocks, summary_blocks


def _one_line(text: str) -> str:
    return text.replace("\n", "?")


def _lines(block: Block) -> list[str]:
    if isinstance(block, Table):
        rows = [[_one_line(cell) for cell in row] for row in (block.header, *block.rows)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]
        return [f"{block.title}:", *(f"  {line}" for line in lines)] if block.title else lines
    if isinstance(block, Verbatim):
        # The bar keeps a line of a job's log from being read as a command to the CI runner.
        margin = "  " if block.pasteable else "  | "
        return [f"{block.title}:", *(margin + line for line in block.lines)]
    if isinstance(block, FailureBlock):
        advice = [f"  Next: {block.advice}"] if block.advice else []
        return [f"FAILED {block.seen}", *advice, *(f"    {line}" for line in block.commands)]
    if isinstance(block, Remark):
        return [_one_line(block.text), *(f"  {line}" for line in block.commands)]
    return [_one_line(block)]


def _text(blocks: Iterable[Block]) -> list[str]:
    return [f"  {line}".rstrip() for block in blocks for line in _lines(block)]


def node_text(report: Facts, node: Facts, brief: bool, shown: Collection[str]) -> str:
    """Formats one node's part of the report. `brief` groups similar processes and shortens long tables.

    `shown` has the lines of progress that were printed during the run. A log's lines among them are left out.
    """
    return "\n".join([f"{node['name']}: {node['verdict']}", *_text(node_blocks(report, node, brief, shown))])


def summary_text(report: Facts) -> str:
    """Formats the lines that close the report."""
    return "\n".join([headline(report), *_text(summary_blocks(report))])
