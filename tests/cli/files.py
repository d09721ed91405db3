"""One catalogue and one log, and the ways in which people save them."""

import csv
import gzip
import io
import json
import re
import unicodedata
from pathlib import Path

import openpyxl
import pandas as pd

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of

CATALOGUE = [
    ["department", "aisle", "item_id"],
    ["audio", "headphones", "007"],
    ["audio", "headphones", "1e5"],
    ["audio", "speakers, large", "NA"],
    ["food", "café €", ""],
    ["food", "", "=1+1"],
]
PATHS = [tuple(filter(None, row)) for row in CATALOGUE[1:]]
ITEMS = [path[-1] for path in PATHS]
LOG = [
    ["day", "item_id", "click", "revenue"],
    ["mon", "007", "1", "1234.5"],
    ["mon", "1e5", "0", "0"],
    ["tue", "NA", "1", "-19.99"],
    ["tue", "café €", "0", "2500"],
    ["wed", "=1+1", "1", "7.125"],
    ["wed", "007", "0", "0.25"],
]


def text(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | options).writerows(rows)
    return buffer.getvalue()


def write(name, rows):
    Path(name).write_text(text(rows), "utf-8")
    return Path(name)


def respelled(rows, name, spell):
    body = [
        [spell(x) if key == name else x for key, x in zip(rows[0], row, strict=True)]
        for row in rows[1:]
    ]
    return [rows[0], *body]


def german(cell):
    return f"{float(cell):,}".translate(str.maketrans(",.", ".,"))


def records(rows):
    kinds = {"click": lambda cell: cell == "1", "revenue": float}
    pairs = (zip(rows[0], row, strict=True) for row in rows[1:])
    return [{key: kinds.get(key, str)(cell) for key, cell in row if cell} for row in pairs]


def typed(rows):
    return [rows[0], *([record.get(name) for name in rows[0]] for record in records(rows))]


def workbook(sheets, hidden=()):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.rows for cell in row if cell.data_type == "f"):
            cell.data_type = "s"  # text that begins with "="
    book.save(buffer)
    return buffer.getvalue()


def counts(path="s.npz"):
    return learner_of(pb.HierTS.load(path)).evidence.counts().tolist()


def file_of(content, name="f.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


WAYS = {
    "clean": text,
    "bom": lambda rows: text(rows).encode("utf-8-sig"),
    "utf-16 with tabs": lambda rows: text(rows, delimiter="\t").encode("utf-16"),
    "windows-1252": lambda rows: text(rows, lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda rows: text(rows, lineterminator="\r"),
    "decomposed accents": lambda rows: unicodedata.normalize("NFD", text(rows)),
    "non-breaking spaces": lambda rows: text(rows).replace("é ", "é\u00a0"),
    "decimal commas": lambda rows: text(respelled(rows, "revenue", german), delimiter=";"),
    "quoted decimal commas": lambda rows: text(respelled(rows, "revenue", german)),
    "currency": lambda rows: text(respelled(rows, "revenue", lambda x: f"${float(x):,}")),
    "title and blank rows": lambda rows: "Export, May\n\n" + text(rows).replace("\n", "\n,,\n\n"),
    "sep line": lambda rows: "sep=|\n" + text(rows, delimiter="|", quoting=csv.QUOTE_ALL),
    "headers": lambda rows: text(
        [[f" {x.replace('_', ' ').title()} " for x in rows[0]], *rows[1:]]
    ),
    "yes and no": lambda rows: text(respelled(rows, "click", {"1": "Yes", "0": "no"}.get)),
    "true and false": lambda rows: text(respelled(rows, "click", {"1": "TRUE", "0": "false"}.get)),
    "trimmed rows": lambda rows: re.sub(",+\n", "\n", text(rows)),
    "trailing delimiters": lambda rows: text(rows).replace("\n", ",,\n"),
    "joined files": lambda rows: text(rows[:3]) + "\ufeff" + text([rows[0], *rows[3:]]),
    "json lines": lambda rows: "".join(json.dumps(row) + "\n" for row in records(rows)),
    "json array": lambda rows: json.dumps(records(rows), indent=2),
    "workbook": lambda rows: workbook({"Notes": [["Exported in May"]], "Data": typed(rows)}),
    "spaces after commas": lambda rows: text(rows).replace(',"', ', "').replace(",1", ", 1"),
    "unnamed last column": lambda rows: text([[*rows[0], ""], [*rows[1], "x"], *rows[2:]]),
    "parquet": lambda rows: pd.DataFrame(records(rows)).to_parquet(),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
}


def save(stem, rows, way):
    return file_of(WAYS[way](rows), stem + (".gz" if way == "gzip" else ""))
