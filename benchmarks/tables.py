"""Markdown tables, in the format of the docs."""

from collections.abc import Mapping, Sequence


def format_markdown_table(header: Sequence[str], rows: Mapping[str, Sequence[str]]) -> str:
    lines = [header, ['---'] * len(header), *([title, *row] for title, row in rows.items())]
    return '\n'.join(f'| {" | ".join(line)} |' for line in lines) + '\n'
