"""Tables of numbers, as spreadsheets save them and people type them."""

import csv
import re
import warnings
from pathlib import Path

import numpy as np
import webencodings

Rows = dict[int, list[str]]  # by the number of their line

_GAP = re.compile(r"#(N/A|[A-Z/0]+[!?])|(?i:n/?a|null|none)\b")
_FORMATTED = re.compile(r"[-+(]*[$€£¥]?[-+]?\d[\d., ]*[%$€£)]?")  # a quantity, and so no label
_INDEX_NAME = re.compile(r"|id|index|idx|row|no\.?|nr\.?|#|unnamed: 0(\.\d)?", re.IGNORECASE)
_COUNTED = 4  # values, from which 0, 1, 2, ... is no coincidence


def read_table(path: Path) -> tuple[np.ndarray, list[str]]:
    """The numbers, (rows, columns), and the names of the columns if there is a header."""
    text, _ = webencodings.decode(path.read_bytes(), "utf-8")  # unless a byte-order mark differs
    lines = {
        number: line.replace("−", "-").replace("\xa0", " ").strip(" \ufeff")
        for number, line in enumerate(text.splitlines(), 1)
        if re.search(r"\w", line) and (line.lstrip()[0] not in "#%" or _GAP.match(line.lstrip()))
    }
    if not lines:
        raise ValueError("it is empty")
    rows, names = _numbers_and_header(_cells(lines))
    width = max(map(len, rows.values()))
    for number, row in rows.items():
        if len(row) < width or "" in row:
            raise ValueError(f"line {number} lacks some of the {width} values; fill them in")
    cells = [cell for row in rows.values() for cell in row]
    _check_thousands(cells, ",")
    if ";" in text and any(re.fullmatch(r"-?\d{2,3}", cell) for cell in cells):
        _check_thousands(cells, ".")
    values = np.array([_numbers(row, number) for number, row in rows.items()])
    return values, names if len(names) == width else []


def _check_thousands(cells: list[str], mark: str) -> None:
    marked = [cell for cell in cells if mark in cell]
    if marked and all(
        re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", cell) for cell in marked
    ):
        raise ValueError(
            f"the {mark!r} in {marked[0]} could mark decimals or thousands; save it with four "
            "decimals and no thousands separator"
        )


def _cells(lines: dict[int, str]) -> Rows:
    """Split at the delimiter that the last line shows, since a title may hold any."""
    texts = list(lines.values())
    last = re.sub(r'"[^"]*"', "_", texts[-1])
    delimiter = next((mark for mark in "\t;|" if mark in last), ",")
    if delimiter == "," and ("," not in last or re.search(r"\d +[-+]?\d+,\d+( |$)", last)):
        delimiter = " "
    elif delimiter == "," and _may_be_decimal_commas(texts):
        if all(re.fullmatch(r"-?\d+,(0|[1-9]\d*)", text) for text in texts[1:]):
            raise ValueError(
                f"{last} could be two whole numbers or one with a decimal comma; use decimal "
                "points, or semicolons between the values"
            )
        delimiter = ";"
    split = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    return {n: [cell.strip() for cell in row] for n, row in zip(lines, split, strict=False)}


def _may_be_decimal_commas(texts: list[str]) -> bool:
    """Whether the lines could be one column. A header with a comma says that they are not."""
    number = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
    headed_by_two = "," in texts[0] and not number.fullmatch(texts[0])
    return not headed_by_two and all(map(number.fullmatch, texts[1:] or texts))


def _numbers_and_header(rows: Rows) -> tuple[Rows, list[str]]:
    """Without titles, the header, empty columns, and leading columns of labels or row numbers."""
    header: list[str] = []
    for number, row in list(rows.items()):
        if any(map(_is_value, row)) and (header or not _is_header_of_numbers(row, rows)):
            break
        header = rows.pop(number)
    if not rows:
        raise ValueError("no line holds a number")
    width = max(map(len, rows.values()))
    kept = [
        i for i in range(width) if any(row[i : i + 1] not in ([], [""]) for row in rows.values())
    ]
    if len(header) == width - 1 > 0 and _names_rows(_column(rows, kept[0])):
        header = ["", *header]  # R gives its row names no heading
    while len(kept) > 1:
        if not _is_index(_column(rows, kept[0]), header[kept[0]] if len(header) == width else None):
            break
        kept = kept[1:]
    names = [header[i] for i in kept if i < len(header)]
    return {n: [row[i] for i in kept if i < len(row)] for n, row in rows.items()}, names


def _is_header_of_numbers(row: list[str], rows: Rows) -> bool:
    """pandas numbers columns that have no names, and leaves the corner empty above its index."""
    last, numbers = next(reversed(rows.values())), [cell for cell in row if _is_value(cell)]
    if len(rows) < 2:
        return False
    below = _column(rows, 0)[1:]
    if not row[0] and all(below) and _names_rows(below):
        return True
    counted = numbers == list(map(str, range(len(numbers))))
    whole = all(cell.lstrip("-").isdigit() for cell in last)
    return counted and (len(numbers) > 2 or len(row) < len(last) or (len(row) > 1 and not whole))


def _is_index(column: list[str], name: str | None) -> bool:
    if name == "" or not any(map(_is_value, column)):
        return True
    if name is not None and _INDEX_NAME.fullmatch(name):
        return all(map(str.isdigit, column))
    if _counts(column, _COUNTED):
        cause = "its first column counts the rows; head it 'id' to skip it, or write 1.0 for 1"
        if name is None:
            raise ValueError(f"{cause} to keep it")
        warnings.warn(f"the table's column {name!r} is taken as data: {cause}", stacklevel=2)
    return False


def _column(rows: Rows, index: int) -> list[str]:
    return [row[index] if index < len(row) else "" for row in rows.values()]


def _names_rows(column: list[str]) -> bool:
    return _counts(column, 2) or not any(map(_is_value, column))


def _counts(cells: list[str], least: int) -> bool:
    runs = [list(map(str, range(start, start + len(cells)))) for start in (0, 1)]
    return len(cells) >= least and cells in runs


def _is_value(cell: str) -> bool:
    """A number, or what stands in the place of one."""
    return _is_number(cell) or bool(_GAP.fullmatch(cell) or _FORMATTED.fullmatch(cell))


def _numbers(row: list[str], line: int) -> list[complex]:
    try:
        return list(map(_number, row))
    except ValueError:
        bad = next(cell for cell in row if not _is_number(cell))
        raise ValueError(f"line {line} has {bad!r} where a number should be; correct it") from None


def _number(cell: str) -> complex:
    cell = cell.replace(",", ".")
    try:
        return float(cell)
    except ValueError:
        if re.search("[ij]", cell):  # without one, an accountant's (2.5) would be positive
            return complex(re.sub(r"(?<=\d)[ij]\b", "j", cell.replace(" ", "")))
        return float(re.sub(r"(?<=\d)[dD](?=[-+]?\d)", "e", cell))  # Fortran's exponent


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return cell.lower() != "j"
