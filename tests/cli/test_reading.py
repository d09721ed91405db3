from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.cli.files.catalogue import read_catalogue
from pgm_bandits.cli.files.log_files import Columns, LogReader
from pgm_bandits.cli.files.numbers import read_numbers
from pgm_bandits.cli.files.tables import read_table
from tests.cli.files import CATALOGUE, ITEMS, LOG, PATHS, WAYS, save, text, write

LEVELS = {"levels": CATALOGUE[0]}
READER = LogReader(ITEMS, Columns("item_id", "revenue", weight="click"))
ONE_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def file_of(content, name="f.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def numbers(content, decimal=None):
    return read_numbers(read_table(file_of(content), [["y"]]), ["y"], decimal)[:, 0].tolist()


@pytest.mark.parametrize("way", WAYS)
def test_files_as_people_save_them_give_the_clean_values(way):
    assert read_catalogue(save("items", CATALOGUE, way), LEVELS)[0] == pb.Hierarchy.from_paths(
        PATHS
    )
    rows = READER.read(save("log", LOG, way)).arguments()
    assert rows["action"].tolist() == ["007", "1e5", "NA", "café €", "=1+1", "007"]
    assert rows["reward"].tolist() == [1234.5, 0, -19.99, 2500, 7.125, 0.25]
    assert rows["weight"].tolist() == [1, 0, 1, 0, 1, 0]


@pytest.mark.parametrize("way", WAYS)
def test_a_log_keeps_its_fingerprint_however_it_is_saved(way):
    """The digest is kept in state files, so it must not change between releases either."""
    assert READER.read(save("log", LOG, way)).fingerprint()["digest"] == "ab74c72985f83e9e"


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
    table = read_table(file_of(text(rows, delimiter=delimiter)), [["n", "x"]])
    assert table.text("x").tolist() == [cell.strip() for cell in cells]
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
    assert read_table(path, [["x"]], "cp1251").text("x").tolist() == ["чай"]
    for wrong in ("utf-8", "no-such"):
        with pytest.raises(ValueError, match=f"--encoding {wrong}"):
            read_table(path, [["x"]], wrong)


def test_cells_match_the_text_of_labels():
    reader = LogReader([7, "007", "=x"], Columns())
    rows = [["action", "reward"], ["7", 1], ["007", 1], ["'=x", 1]]
    assert reader.read(write("f.csv", rows)).action.tolist() == [7, "007", "=x"]
    typed = file_of(pd.DataFrame({"action": [7.0], "reward": [1]}).to_parquet())
    assert reader.read(typed).action.tolist() == [7]
    with pytest.raises(ValueError, match=r"line 2: action '7' .* Did you mean '007'"):
        LogReader(["007", "8"], Columns()).read(write("f.csv", rows))
    with pytest.raises(ValueError, match="more than one action"):
        LogReader([7, "7"], Columns()).read(write("f.csv", rows))


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        ("top,mid,item\nA,B,1\nA,,2\nC, D,3\n", {"levels": ["top", "mid", "item"]}),
        ("Path\nA > B > 1\nA>2\nC > D > 3\n", None),
        ("id,path\n1,A > B\n2,A > 2\n3,C > D\n", None),
        ("sku;group\n1;A > B\n2;A\n3;C > D\n", {"path": ["group"], "id": ["sku"]}),
        ('{"path": ["A", "B", 1]}\n{"path": ["A", 2]}\n{"path": "C > D > 3"}\n', None),
        ("ID,Parent ID\nA,\nB,A\n1,B\n2,A\nC,\n3,D\nD,C\n", None),
    ],
)
def test_every_layout_gives_one_tree(content, layout):
    tree, _ = read_catalogue(file_of(content), layout)
    paths = [tree.nodes[leaf] for leaf in tree.leaves]
    assert paths == [("A", "B", "1"), ("A", "2"), ("C", "D", "3")]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("path\nA > 1\nB > 1\n", "line 3: '1' is already on line 2"),
        ("path\nA > B\nA > B > 1\n", "line 2: 'B' is an item here and a category on line 3"),
        ("path,x\nA > 1,1\n,2\n", "line 3: the row names no item"),
        ("id,parent_id\n1,\n2,9\n", "line 3: parent_id is '9', which is no row's id"),
        ("id,parent_id\n1,\n,1\n", "line 3: id is empty"),
        ("id,parent_id\n0,\n1,2\n2,3\n3,2\n", "line 4: '2' is its own ancestor"),
        ("id,parent_id\n", "no items"),
        ("a,b\n1,2\n", "--levels"),
    ],
)
def test_bad_catalogues(content, problem):
    with pytest.raises(ValueError, match=problem):
        read_catalogue(file_of(content), None)


def test_parent_ids_that_pandas_wrote_as_floats():
    frame = pd.DataFrame({"id": [1, 2, 3], "parent_id": [None, 1, 1]})
    tree, _ = read_catalogue(file_of(frame.to_csv()), None)
    assert list(tree.nodes) == [("1",), ("1", "2"), ("1", "3")]


def test_doubtful_catalogue_rows_are_pointed_out(capsys):
    with pytest.raises(ValueError, match="line 3: a is empty"):  # as merged cells leave it
        read_catalogue(file_of("a,b\nA,1\n,2\n"), {"levels": ["a", "b"]})
    read_catalogue(file_of("path\naudio > 1\nAudio > 2\nTotal\n"), None)
    said = capsys.readouterr().err
    assert "line 3: 'Audio' and 'audio'" in said and "line 4: 'Total'" in said


def test_the_real_taxonomy(data_dir):
    tree, _ = read_catalogue(data_dir / "google_taxonomy" / "taxonomy.csv", None)
    assert len(tree.actions) == 4719
    assert np.bincount(tree.depth).tolist() == [1, 21, 192, 1349, 2203, 1385, 397, 48]
