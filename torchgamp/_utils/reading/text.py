"""Tables of numbers, as spreadsheets save them and people type them."""

import csv
import re
from pathlib import Path

import numpy as np
import webencodings

Rows = dict[int, list[str]]  # by the number of their line


def read_table(path: Path) -> tuple[np.ndarray, list[str]]:
    """The numbers, (rows, columns), and the names of the columns if there is a header."""
    text, _ = webencodings.decode(path.read_bytes(), "utf-8")  # unless a byte-order mark differs
    lines = {
        number: line.replace("−", "-").replace("\xa0", " ").strip(" \ufeff")
        for number, line in enumerate(text.splitlines(), 1)
        if re.search(r"\w", line) and not line.lstrip().startswith(("#", "%"))
    }
    if not lines:
        raise ValueError("it is empty")
    rows, names = _numbers_and_header(_cells(lines))
    width = max(map(len, rows.values()))
    for number, row in rows.items():
        if len(row) < width or "" in row:
            raise ValueError(f"line {number} lacks some of the {width} values; fill them in")
    commas = [cell for row in rows.values() for cell in row if "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise ValueError(
            f"the comma in {commas[0]} could mark decimals or thousands; save it with decimal "
            "points and no thousands separator"
        )
    values = np.array([_numbers(row, number) for number, row in rows.items()])
    return values, names if len(names) == width else []


def _cells(lines: dict[int, str]) -> Rows:
    """Split at the delimiter that the last line shows, since a title may hold any."""
    texts = list(lines.values())
    last = re.sub(r'"[^"]*"', "_", texts[-1])
    delimiter = next((mark for mark in "\t;" if mark in last), ",")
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
    """Without titles, the header, empty columns, and a first column of labels."""
    header: list[str] = []
    for number, row in list(rows.items()):
        # pandas numbers columns that have no names, and leaves the corner empty above its index.
        filled = [cell for cell in row if cell]
        counted = filled == list(map(str, range(len(filled)))) and len(rows) > 1
        counted &= not header and (len(filled) > 2 or _has_empty_corner(row, rows))
        if any(map(_is_number, row)) and not counted:
            break
        header = rows.pop(number)
    if not rows:
        raise ValueError("no line holds a number")
    width = max(map(len, rows.values()))
    kept = [
        i for i in range(width) if any(row[i : i + 1] not in ([], [""]) for row in rows.values())
    ]
    labelled = not any(_is_number("".join(row[kept[0] :][:1])) for row in rows.values())
    indexed = len(header) == width > 1 and not header[kept[0]] and any(header)
    kept = kept[1:] if labelled or indexed else kept
    names = [header[i] for i in kept if i < len(header)]
    return {n: [row[i] for i in kept if i < len(row)] for n, row in rows.items()}, names


def _has_empty_corner(row: list[str], rows: Rows) -> bool:
    return not row[0] and bool(next(reversed(rows.values()))[0])


def _numbers(row: list[str], line: int) -> list[complex]:
    try:
        return list(map(_number, row))
    except ValueError:
        bad = next(cell for cell in row if not _is_number(cell))
        raise ValueError(f"line {line} has {bad!r} where a number should be; correct it") from None


def _number(cell: str) -> complex:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return complex(re.sub(r"(?<=\d)[ij]\b", "j", cell.replace(" ", "").replace(",", ".")))


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return cell.lower() != "j"
