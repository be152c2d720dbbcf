"""Short summaries of results, as text and as HTML."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple, TypeAlias

import numpy as np

MAX_ROWS = 12
Columns: TypeAlias = Mapping[str, Sequence[object] | np.ndarray]


class Summary(NamedTuple):
    title: str
    rows: Mapping[str, object]
    columns: Columns | None = None
    most_rows: int | None = MAX_ROWS  # of the `columns`, that are shown; None for all


class Summarized:
    """Prints as its `_summary`, never as pages of arrays."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, rows, columns, most_rows = self._summary()
        width = max(map(len, rows), default=0)
        lines = [title, *(f"  {name:<{width}}  {_cell(value)}" for name, value in rows.items())]
        if columns:
            table, rest = _table(columns, most_rows)
            widths = [max(map(len, column)) for column in zip(*table)]
            lines += ["  " + "  ".join(map(str.rjust, row, widths)) for row in table]
            lines += [f"  {rest}"] if rest else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        title, rows, columns, most_rows = self._summary()
        html = f"<b>{escape(title)}</b>"
        html += _html_table([(name, _cell(value)) for name, value in rows.items()], "left")
        if columns:
            table, rest = _table(columns, most_rows)
            html += _html_table(table, "right", header=True) + escape(rest)
        # The classes keep Jupyter from reading a label's dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def listing(items: Sequence[object], most: int = 6) -> str:
    shown = ", ".join(str(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def _table(columns: Columns, most_rows: int | None) -> tuple[list[Sequence[str]], str]:
    cells = [[_cell(value) for value in column[:most_rows]] for column in columns.values()]
    hidden = len(next(iter(columns.values()))) - len(cells[0])
    return [list(columns), *zip(*cells)], f"and {hidden:,} more" if hidden > 0 else ""


def _html_table(rows: Sequence[Sequence[str]], align: str, header: bool = False) -> str:
    html = ""
    for i, row in enumerate(rows):
        tag = "th" if header and i == 0 else "td"
        cells = (f'<{tag} style="text-align:{align}">{escape(cell)}</{tag}>' for cell in row)
        html += f"<tr>{''.join(cells)}</tr>"
    return f"<table>{html}</table>"
