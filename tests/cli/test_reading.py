import json
import os
import threading
import tracemalloc
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.logs import reading
from pgm_bandits.logs.columns import Columns, Reading
from pgm_bandits.logs.fingerprints import fingerprint
from pgm_bandits.logs.identity import hash_rows, hash_text
from pgm_bandits.logs.sources import open_catalogue, open_log
from pgm_bandits.tables import opening
from pgm_bandits.tables import text as text_module
from pgm_bandits.tables.numbers import read_numbers
from tests.cli.files import CATALOGUE, ITEMS, LOG, PATHS, WAYS, file_of, save, text, workbook, write

LEVELS = {"levels": CATALOGUE[0]}
COLUMNS = Columns("item_id", "revenue", weight="click")
ONE_FOLDER = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])


def read_table(path, names, encoding=None):
    return opening.TableFile(text_module.InputFile(path, encoding), [names]).whole()


def read_log(path, labels=ITEMS, columns=COLUMNS, **more):
    return reading.LogReader(labels, columns, Reading()).read(open_log(path, columns), **more)


def digest(log):
    return fingerprint(log, adds_last=True)["digest"]


def numbers(content, decimal=None, name="f.csv"):
    file_of(content)
    return read_numbers(read_table(Path(name), ["y"]), ["y"], decimal)["y"].tolist()


@pytest.mark.parametrize("way", WAYS)
def test_files_as_people_save_them_give_the_clean_values(way):
    catalogue = open_catalogue(save("items", CATALOGUE, way), LEVELS, None)
    assert catalogue.tree == pb.Hierarchy.from_paths(PATHS)
    rows = read_log(save("log", LOG, way)).rows()
    assert [ITEMS[code] for code in rows.action] == ["007", "1e5", "NA", "café €", "=1+1", "007"]
    assert rows.reward.tolist() == [1234.5, 0, -19.99, 2500, 7.125, 0.25]
    assert rows.weight.tolist() == [1, 0, 1, 0, 1, 0]


@pytest.mark.parametrize("way", WAYS)
def test_a_log_keeps_its_fingerprint_however_it_is_saved(way):
    """The digest is kept in state files, so it must not change between releases either."""
    assert digest(read_log(save("log", LOG, way))) == "ab74c72985f83e9e"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,y\n1,1.234\n", [1.234]),
        ("a;y\n1;1,234\n1;0,5\n", [1.234, 0.5]),
        ("a;y\n1;1,234\n1;0.5\n", [1234, 0.5]),
        ("a;y\n1;1.234\n1;1.234.567\n", [1234, 1234567]),
        ("a;y\n1;0,234\n1;1 234,5 €\n", [0.234, 1234.5]),
        (
            "a,y\n1,5%\n1,(2)\n1,3-\n1,−4\n1,1E-3\n1,.5\n1,1'000\n",
            [0.05, -2, -3, -4, 1e-3, 0.5, 1e3],
        ),
    ],
)
def test_spellings_of_numbers(content, expected):
    assert numbers(content) == expected


@ONE_FOLDER
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_every_float_is_read_back_exactly(values):
    assert numbers(text([["a", "y"], *([1, repr(x)] for x in values)])) == values


@ONE_FOLDER
@given(st.lists(st.text('ab,;"\n é', max_size=6), min_size=1), st.sampled_from(",;\t|"))
def test_quoted_cells_keep_their_text_and_rows_their_lines(cells, delimiter):
    rows = [["n", "x"], *enumerate(cells)]
    table = read_table(file_of(text(rows, delimiter=delimiter)), ["n", "x"])
    assert table.text("x").to_pylist() == [cell.strip() for cell in cells]
    assert table.lines.tolist() == np.cumsum([2] + [1 + x.count("\n") for x in cells[:-1]]).tolist()


def test_an_ambiguous_number_takes_an_option():
    content = "a;y\n1;7\n1;1.234\n"
    with pytest.raises(ValueError, match=r"line 3: y is '1.234', .*1.234 or 1234.*--decimal"):
        numbers(content)
    assert (numbers(content, "."), numbers(content, ",")) == ([7, 1.234], [7, 1234])


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('a,y\n1,"1,234"\n', "line 2: .*--decimal"),
        ("a;y\n1;0.5\n1;0,5\n", "line 3: y is '0,5', but on line 2"),
        (
            'Title\n\na,y\n"two\nlines",1\n\n1,x\n1,\n',
            "line 7: y is 'x', not a number.*also line 8",
        ),
        ("a,y\n1,nan\n", "line 2: y is 'nan'"),
        ("a,y\n1,1.2.3\n", "line 2: y is '1.2.3'"),
        ("a,y\n1,$1\n1,€2\n", r"line 3: y mixes \$ and €"),
        ("a,y\n1,2\n1\n", "line 3: y is empty"),
        ("a,y\n1,2,5\n", "line 2: 3 cells under a header of 2"),
        ('a,y\n1,2\n"1,2\n1,2\n', "line 3: a quote"),
        ("y,y\n1,2\n", "2 columns are named 'y'"),
        ("a,yy\n1,2\n", "no column 'y'. Its columns are 'a', 'yy'. Did you mean 'yy'"),
        ('{"y": 1}\n\n{"z": 1}\n', "line 3: y is empty"),
        ('{"y": 1}\n{"y": \n', "line 2: JSON Lines"),
        (pd.DataFrame({"y": [1, None]}, dtype="Int64").to_parquet(), "row 2: y is empty"),
        ('[{"y": 1},\n{"y": 2]', "the JSON is broken.*line 2"),
        ('[{"y": 1}, {"y": "x"}]', "record 2: y is 'x'"),
        (b"PAR1 and no more", "damaged Parquet"),
        (b"PK\x03\x04", "workbook"),
        ("a,y\n1,2\n".encode("utf-16-le"), "--encoding"),
        ("\n", "is empty"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_files_name_the_line_and_the_cause(content, problem):
    with pytest.raises(ValueError, match=problem):
        numbers(content)


def test_encoding_overrides_the_default():
    path = file_of("x\nчай\n".encode("cp1251"))
    assert read_table(path, ["x"], "cp1251").text("x").to_pylist() == ["чай"]
    for wrong in ("ascii", "no-such"):
        with pytest.raises(ValueError, match=f"--encoding {wrong}"):
            read_table(path, ["x"], wrong)


def test_cells_match_the_text_of_labels():
    def actions(labels, path):
        return [labels[code] for code in read_log(path, labels, Columns()).rows().action]

    log = write("f.csv", [["action", "reward"], ["7", 1], ["007", 1], ["'=x", 1]])
    assert actions([7, "007", "=x"], log) == [7, "007", "=x"]
    with pytest.raises(ValueError, match=r"line 2: action '7' .* Did you mean '007'"):
        actions(["007", "8"], log)
    with pytest.raises(ValueError, match="more than one action"):
        actions([7, "7"], log)

    floats = pd.DataFrame({"action": [1.0, 12345678901.0], "reward": 1})
    for content in (floats.to_parquet(), floats.to_csv(), floats.to_json(orient="records")):
        for labels in (["1", "12345678901"], [1, 12345678901], ["1.0", "12345678901.0"]):
            assert actions(labels, file_of(content)) == labels
    with pytest.raises(ValueError, match=r"line 2: action '1\.0'"):  # it may have been 001
        actions(["1", "001", "12345678901"], file_of(floats.to_csv()))


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(text_module, "BLOCK", 16)
    monkeypatch.setattr(opening, "PARQUET_ROWS", 2)
    monkeypatch.setattr(reading, "IN_MEMORY", 1)


@pytest.mark.parametrize("way", WAYS)
def test_the_size_of_the_pieces_changes_nothing(way, small_pieces):
    test_files_as_people_save_them_give_the_clean_values(way)
    test_a_log_keeps_its_fingerprint_however_it_is_saved(way)


@ONE_FOLDER
@given(st.lists(st.text('ab,;"\n é', max_size=30), min_size=1))
def test_a_quoted_cell_may_straddle_pieces(small_pieces, cells):
    rows = [[*"abcdefghijklmnopqrstuvwxyz"], *(["1", x, *[""] * 24] for x in cells)]
    table = read_table(file_of(text(rows)), ["a", "b"])
    assert table.text("b").to_pylist() == [cell.strip() for cell in cells]
    assert table.lines.tolist() == np.cumsum([2] + [1 + x.count("\n") for x in cells[:-1]]).tolist()


def test_what_a_late_piece_reveals_is_not_lost_on_the_early_ones(small_pieces):
    rows = [["action", "reward"], *[["a", "1.234"]] * 9, ["a", "0,5"]]
    with pytest.raises(ValueError, match=r"line 11: reward is '0,5', but on line 2.*--decimal"):
        read_log(write("f.csv", rows), ["a"], Columns())

    records = [{"action": "a", "reward": 1}] * 9 + [{"action": "a", "reward": 1, "note": "x"}]
    late = file_of("\n".join(map(json.dumps, records)), "f.jsonl")
    same = file_of(pd.DataFrame(records).to_csv(index=False))
    assert digest(read_log(late, ["a"], Columns())) == digest(read_log(same, ["a"], Columns()))


def test_memory_does_not_follow_the_length_of_a_log(monkeypatch):
    monkeypatch.setattr(text_module, "BLOCK", 1 << 16)
    monkeypatch.setattr(reading, "IN_MEMORY", 1 << 16)
    peaks = []
    for n in (10, 50_000, 250_000):
        path = file_of("action,reward,note\n" + f"a,0.25,{'x' * 30}\n" * n)
        tracemalloc.start()
        log, held = read_log(path, ["a"], Columns()), pa.total_allocated_bytes()
        assert sum(rows.reward.sum() for rows in log.pieces()) == n / 4
        peaks.append(tracemalloc.get_traced_memory()[1] + held)
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4 * 200_000  # bytes, where each row has 38


@given(st.lists(st.tuples(st.text(st.characters(codec="utf-8", min_codepoint=1)), st.floats())))
def test_hashes_are_those_that_pandas_gave_the_first_release(rows):
    frame = pd.DataFrame(rows, columns=["a", "b"]).astype({"a": "str", "b": float})
    cells = pa.array(["sliced off", *frame["a"]])[1:]
    found = hash_rows([hash_text(cells), pd.util.hash_array(frame["b"].to_numpy())])
    assert found.tolist() == pd.util.hash_pandas_object(frame, index=False).tolist()


@ONE_FOLDER
@given(
    st.lists(st.text(st.sampled_from('a1"\\:, {té')) | st.integers() | st.floats() | st.booleans())
)
def test_json_values_keep_their_spelling(values):
    lines = [json.dumps({"x": x, 'k"1': 0}) for x in [1.50, *values]]
    table = read_table(file_of("\n".join(lines).replace("1.5", "1.50", 1)), ["x"])
    spelled = [x.strip() if isinstance(x, str) else json.dumps(x) for x in values]
    assert table.text("x").to_pylist() == ["1.50", *spelled]


def test_half_an_emoji_in_json_costs_no_row():
    assert numbers('{"y": 1, "query": "tv \\ud83d"}\n{"y": 2}\n') == [1, 2]


def test_a_late_byte_that_is_not_utf8_is_read_with_a_remark(small_pieces, said):
    table = read_table(file_of(b"y,x\n" + b"1,a\n" * 40 + b"2,caf\xe9\n"), ["x"])
    assert table.text("x").to_pylist()[-2:] == ["a", "café"] and "which gives 'café'" in said()


def test_any_column_can_be_had_as_text_or_as_numbers():
    log = read_log(
        write("f.csv", LOG), ITEMS, Columns("item_id", "click"), numbers=["revenue"], texts=["day"]
    )
    assert log.text("day").tolist() == [row[0] for row in LOG[1:]]
    assert log.numbers("revenue").tolist() == [float(row[3]) for row in LOG[1:]]


def queries(delimiter, opens, closes):
    rows = [["action", "query", "reward"], *(["a", "tv", str(i)] for i in range(53))]
    rows[opens][1], rows[closes][1] = '"big tv', 'tv 55"' if closes else "query"
    return file_of("".join(delimiter.join(row) + "\n" for row in rows))


@pytest.mark.parametrize(("opens", "closes"), [(1, 52), (1, 2), (7, 0), (53, 0)])
def test_a_stray_quote_loses_no_row_in_silence(opens, closes, said):
    log = read_log(queries("\t", opens, closes), ["a"], Columns())
    assert log.numbers("reward").tolist() == list(range(53))
    assert f"line {opens + 1}: taking quotes as plain text" in said()
    if closes == opens + 1:  # this could be a cell of two lines
        read_log(queries(",", opens, closes), ["a"], Columns())
        assert "line 2: a quote joins the lines up to 3" in said()
    else:
        with pytest.raises(ValueError, match=f"line {opens + 1}: a quote"):
            read_log(queries(",", opens, closes), ["a"], Columns())


def test_a_cell_may_be_long():
    table = read_table(write("f.csv", [["a", "y"], ["<p>\n" * 100_000, 1], ["b", 2]]), ["y"])
    assert (table.text("y").to_pylist(), table.lines.tolist()) == (["1", "2"], [2, 100_003])


def test_a_log_may_come_through_a_pipe():
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", LOG), daemon=True).start()
    assert digest(read_log(Path("pipe"))) == "ab74c72985f83e9e"


def test_a_workbook_names_its_rows_and_the_sheets_that_are_not_read(said):
    sheets = {"May": [[], ["a", "y"], ["two\nlines", 1], [7, "x"]], "Sums": [["y"], [1]]}
    with pytest.raises(ValueError, match="row 4: y is 'x'"):
        numbers(workbook(sheets))
    assert "the sheet 'May', and not 'Sums'" in said()


def test_of_sheets_with_the_same_columns_none_is_dropped_in_silence():
    book = workbook({"May": [["y"], [1]], "June": [["y"], [2]]})
    with pytest.raises(ValueError, match=r"'May' and 'June' have the same columns.*f\.csv#May"):
        numbers(book)
    assert numbers(book, name="f.csv#June") == [2]
    with pytest.raises(ValueError, match="no such sheet"):
        numbers(book, name="f.csv#July")


def test_a_hidden_sheet_gives_way_to_a_visible_one():
    sheets = {"Old": [["y"], [1]], "New": [["y"], [2]]}
    assert numbers(workbook(sheets, hidden=["Old"])) == [2]
    assert numbers(workbook(sheets | {"New": [["z"], [2]]}, hidden=["Old"])) == [1]


def test_a_table_stacked_below_another_is_pointed_out():
    above = "date,users\n" + "2024-05-01,7\n" * 159 + "\n"
    with pytest.raises(ValueError, match=r"holds several tables.*line 162"):
        numbers(above + "a,Y\n1,2\n")


UUIDS = [uuid.UUID(int=7), uuid.UUID(int=2**127 + 2**64 - 1)]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (pa.array(["a", "a label of some length"], pa.string_view()), None),
        (pa.array([b"a", b"b"], pa.binary_view()), ["a", "b"]),
        (pa.array(["a", "b"]).dictionary_encode(), None),
        (pa.array([x.bytes for x in UUIDS], pa.uuid()), [*map(str, UUIDS)]),
        (pa.array([x.bytes for x in UUIDS], pa.binary(16)), [*map(str, UUIDS)]),
        (pa.array([Decimal(0), Decimal(120)], pa.decimal128(38, 9)), ["0", "120"]),
    ],
    ids=lambda cells: str(getattr(cells, "type", "")),
)
def test_parquet_ids_of_any_type(cells, labels):
    labels, reward = labels or cells.to_pylist(), pa.array([0, 2], pa.decimal128(38, 9))
    pq.write_table(pa.table({"action": cells, "reward": reward, "other": cells}), "f.parquet")
    assert open_catalogue(Path("f.parquet"), {"levels": ["action"]}, None).tree.actions == (
        *labels,
    )
    rows = read_log(Path("f.parquet"), labels, Columns()).rows()
    assert (rows.action.tolist(), rows.reward.tolist()) == ([0, 1], [0, 2])


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        ("x\ncrème\n".encode() + b"caf\xe9\n", "as windows-1252, which gives 'crÃ¨me'"),
        ("x\nテレビ\n".encode("shift_jis"), "as windows-1252, which gives 'ƒeƒŒƒr'"),
        ("x\nカメラ\n".encode("shift_jis"), "which gives"),  # not even Windows-1252
    ],
)
def test_text_whose_encoding_was_guessed_gets_a_remark(content, remark, said):
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        assert (
            read_table(file_of("x\nŁódź\n".encode(encoding)), ["x"]).text("x")[0].as_py() == "Łódź"
        )
    read_table(file_of("x\nテレビ\n".encode("shift_jis")), ["x"], "shift_jis")
    assert not said()
    read_table(file_of(content), ["x"])
    assert remark in said() and said().count("--encoding") == 1
