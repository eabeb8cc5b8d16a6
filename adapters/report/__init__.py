"""Tables and figures from a folder of results. Nothing here imports torch."""

from pathlib import Path

from adapters.report import documents, spreadsheet, terminal
from adapters.report.comparisons import compare
from adapters.report.figures import figures_of
from adapters.report.files import read_results, replace_report
from adapters.report.tables import section_of
from adapters.runs.result import Result

__all__ = ["print_tables", "report"]


def print_tables(results: list[Result]) -> None:
    """Print the tables of these results to standard output."""
    terminal.show([section_of(comparison) for comparison in compare(results)])


def report(folder: Path, out: Path | None = None) -> None:
    """Print the tables of every result below `folder`, and write them with the figures into `out`."""
    comparisons = compare(read_results(folder))
    sections = [section_of(comparison) for comparison in comparisons]
    figures = figures_of(comparisons)
    files = documents.render(sections, figures) | {"report.csv": spreadsheet.render(comparisons)}
    for figure in figures:
        files |= {f"{figure.name}.pdf": figure.pdf, f"{figure.name}.png": figure.png}
    replace_report(out or folder / "report", files)
    terminal.show(sections)  # last, so that a closed pipe costs no file
