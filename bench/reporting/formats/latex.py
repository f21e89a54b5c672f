"""LaTeX tables, which need booktabs and graphicx, and the documents that hold them."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest

from bench.reporting.document import COMMANDS_HELP, COMMANDS_TITLE, TITLE, Report
from bench.reporting.formats.latex_text import escape_command, escape_text, format_number
from bench.reporting.table import EMPTY_TABLE_TEXT, SUBSCRIPT_PATTERN, Block, Cell, Row, Table

FILE_HEADER = "% Written by htgbench report."
PDF_CREATOR = "htgbench report"
"""The /Creator of a standalone table's PDF."""

_MAX_FLOAT_LINE_COUNT = 38
"""A float cannot break across pages, so a longer table continues in another float."""
_MAX_NARROW_COLUMN_COUNT = 6
"""A table with more columns of values spans both columns of a two-column paper."""
_PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[margin=18mm]{geometry}
\usepackage{booktabs,graphicx,float}
\floatplacement{table}{H}
\floatplacement{figure}{H}
\renewenvironment{table*}{\begin{table}}{\end{table}} % [H] would discard a starred float.
\setlength{\parindent}{0pt}
\raggedbottom
\begin{document}"""


def format_standalone_table(table: Table) -> str:
    """Return a document that has only `table`, and needs no other file."""
    lines = [
        f"{FILE_HEADER} Compile with pdflatex.",
        _PREAMBLE,
        rf"\ifdefined\pdfinfo\pdfinfo{{/Creator ({PDF_CREATOR})}}\fi\pagestyle{{empty}}",
        *_format_floats(table),
    ]
    return "\n".join([*lines, r"\end{document}", ""])


def format_report(report: Report) -> str:
    """Return a document that includes the files in tables/ and figures/."""
    lines = [f"{FILE_HEADER} Compile with: pdflatex report.tex", _PREAMBLE]
    lines += [rf"{{\LARGE\bfseries {TITLE}\par}}\medskip", escape_text(report.summary)]
    for section in report.sections:
        lines.append(rf"\section{{{escape_text(section.title)}}}")
        lines += [rf"\input{{tables/{table.name}}}" for table in section.tables]
        for figure in section.figures:
            path = f"figures/{figure.name}.pdf"
            lines += [
                r"\begin{figure}\centering",
                rf"\includegraphics[width=\linewidth,height=.8\textheight,keepaspectratio]{{{path}}}",
                rf"\caption{{{escape_text(figure.caption)}}}\end{{figure}}",
            ]
    if report.warnings:
        lines.append(r"\section{Warnings}")
        lines += [
            rf"{{\raggedright {escape_text(warning)}\par\scriptsize "
            rf"{escape_text('; '.join(origins))}\par}}\smallskip"
            for warning, origins in report.warnings.items()
        ]
    lines += [rf"\section{{{COMMANDS_TITLE}}}", escape_text(COMMANDS_HELP)]
    for heading, commands in report.commands.items():
        lines += [
            rf"\subsubsection*{{{escape_text(heading)}}}",
            r"{\ttfamily\footnotesize\raggedright",
            *(rf"\hangindent=2em {escape_command(command)}\par" for command in commands),
            "}",
        ]
    return "\n".join([*lines, r"\end{document}", ""])


def format_table(table: Table) -> str:
    r"""Return one or more floats, for `\input`."""
    comment = rf"{FILE_HEADER} Needs \usepackage{{booktabs,graphicx}}."
    return "\n".join([comment, *_format_floats(table), ""])


def _format_floats(table: Table) -> Iterator[str]:
    for index, blocks in enumerate(_split_into_pages(table)):
        yield from _format_float(table, blocks, is_first=index == 0)


def _split_into_pages(table: Table) -> Iterator[list[Block]]:
    page: list[Block] = []
    page_line_count = 0
    for block in table.blocks:
        rows: list[Row] = []
        # Each group of rows adds a rule, and perhaps a line for its header.
        page_line_count += len([*table.iter_row_groups(block)])
        for row in block.rows:
            line_count = len(_format_row(table, row))
            if page_line_count + line_count > _MAX_FLOAT_LINE_COUNT:
                yield [*page, Block(block.header, rows)] if rows else page
                page, rows, page_line_count = [], [], 0
            rows.append(row)
            page_line_count += line_count
        page.append(Block(block.header, rows))
    yield page


def _format_float(table: Table, blocks: Sequence[Block], *, is_first: bool) -> list[str]:
    left_headings = [*filter(None, (table.block_heading, table.row_heading))]
    alignment = "l" * len(left_headings) + "c" * len(table.columns)
    caption_end = rf".}}\label{{tab:{table.name}}}" if is_first else ", continued.}"
    body = [line for block in blocks for line in _format_block(table, block, len(alignment))]
    empty_body = [r"\midrule", rf"\multicolumn{{{len(alignment)}}}{{c}}{{{EMPTY_TABLE_TEXT}}} \\"]
    used_notes = {note for block in blocks for cell in block.iter_cells() for note in cell.notes}
    environment = "table*" if len(table.columns) > _MAX_NARROW_COLUMN_COUNT else "table"
    return [
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\caption{{{escape_text(table.caption)}{caption_end}",
        r"\smallskip\small\setlength{\tabcolsep}{6pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_format_headings(table, left_headings),
        *(body or empty_body),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\parbox{\linewidth}{\scriptsize",
        *map(escape_text, table.legend if body else ()),
        *(
            rf"\textsuperscript{{{escape_text(marker)}}}\,{escape_text(note.text)}"
            for note, marker in table.markers.items()
            if note in used_notes
        ),
        r"}",
        rf"\end{{{environment}}}",
    ]


def _format_headings(table: Table, left_headings: Sequence[str]) -> Iterator[str]:
    if groups := table.column_groups:
        spans = (rf"\multicolumn{{{span}}}{{c}}{{{escape_text(name)}}}" for name, span in groups)
        yield _join_cells([*[""] * len(left_headings), *spans])
        starts = accumulate((span for _, span in groups), initial=len(left_headings))
        yield " ".join(
            rf"\cmidrule(lr){{{start + 1}-{start + span}}}"
            for start, (name, span) in zip(starts, groups, strict=False)
            if name
        )
    headings = [*left_headings, *(column.heading for column in table.columns)]
    yield _join_cells([*map(escape_text, headings)])


def _format_block(table: Table, block: Block, column_count: int) -> Iterator[str]:
    for index, (header, rows) in enumerate(table.iter_row_groups(block)):
        first_column = 2 if table.block_heading else 1
        yield rf"\cmidrule(lr){{{first_column}-{column_count}}}" if index else r"\midrule"
        header_lines = _format_cell(table, header)
        lines = [line for row in rows for line in _format_row(table, row)]
        if table.block_heading:  # The header takes the first lines of its column.
            lines += [([], "")] * (len(header_lines) - len(lines))
            header_lines += [""] * (len(lines) - len(header_lines))
            for text, (cells, space) in zip(header_lines, lines, strict=True):
                yield _join_cells([text, *cells]) + space
        else:
            if header.text:
                text = _join_lines(header_lines)
                yield rf"\multicolumn{{{column_count}}}{{l}}{{\itshape {text}}} \\"
            yield from (_join_cells(cells) + space for cells, space in lines)


def _format_row(table: Table, row: Row) -> list[tuple[Sequence[str], str]]:
    """Return the cells of each line, and the space below it. Details get separate lines."""
    header, *cells = (_format_cell(table, cell) for cell in (row.header, *row.cells))
    if not any(cell.details for cell in row.cells):
        header = [_join_lines(header)]
    *upper_lines, last_line = zip_longest(header, *cells, fillvalue="")
    return [
        *((line, "[-2pt]") for line in upper_lines),
        (last_line, "[1pt]" if upper_lines else ""),
    ]


def _format_cell(table: Table, cell: Cell) -> list[str]:
    """Return the cell's main line, then one line per detail."""
    text = _format_text(cell.text, cell)
    if cell.is_best:
        text = rf"\textbf{{\boldmath {text}}}" if "$" in text else rf"\textbf{{{text}}}"
    if markers := escape_text(table.format_markers(cell)):
        space = r"\," if "^" in text else ""  # A marker must not read as part of an exponent.
        superscript = rf"{space}\textsuperscript{{{markers}}}"
        # A zero-width marker keeps the digits of a column aligned.
        text += rf"\rlap{{{superscript}}}" if cell.estimate else superscript
    return [text, *(rf"{{\scriptsize {_format_text(line, cell)}}}" for line in cell.details)]


def _format_text(text: str, cell: Cell) -> str:
    if cell.estimate:
        text = re.sub(r"-?\d[\d,]*(\.\d+)?(e[-+]\d+)?", lambda m: format_number(m[0]), text)
        return text.replace(r" \times ", r"{\times}").replace("±", r"$\pm$")
    if cell.has_subscripts:
        matches = [(word, SUBSCRIPT_PATTERN.fullmatch(word)) for word in text.split()]
        return " ".join(
            rf"{escape_text(match[1])}\textsubscript{{{match[2]}}}" if match else escape_text(word)
            for word, match in matches
        )
    return escape_text(text)


def _join_lines(lines: Sequence[str]) -> str:
    """Put a cell's details on its main line."""
    return f"{lines[0]} {', '.join(lines[1:])}".rstrip()


def _join_cells(cells: Sequence[str]) -> str:
    return " & ".join(cells).strip() + r" \\"
