"""Catalogues in each layout, and as taxonomies, shops and ad platforms export them."""

import os
import threading

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.logs.sources import open_catalogue
from pgm_bandits.tables import text as text_module
from pgm_bandits.tables.opening import TableFile
from tests.cli.files import counts, file_of
from tests.examples import T

FIXED = "--set", "scales=1"


def tree_of(path, layout):
    return open_catalogue(path, layout or {}, None).tree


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
    tree = tree_of(file_of(content), layout)
    paths = [tree.nodes[leaf] for leaf in tree.leaves]
    assert paths == [("A", "B", "1"), ("A", "2"), ("C", "D", "3")]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("path\nA > 1\nB > 1\n", "line 3: '1' is already on line 2"),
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
        tree_of(file_of(content), None)


def test_parent_ids_that_pandas_wrote_as_floats():
    frame = pd.DataFrame({"id": [1, 2, 3], "parent_id": [None, 1, 1]})
    tree = tree_of(file_of(frame.to_csv()), None)
    assert list(tree.nodes) == [("1",), ("1", "2"), ("1", "3")]


def test_doubtful_catalogue_rows_are_pointed_out(said):
    with pytest.raises(ValueError, match="line 3: a is empty"):  # as merged cells leave it
        tree_of(file_of("a,b\nA,1\n,2\n"), {"levels": ["a", "b"]})
    tree_of(file_of("path\naudio > 1\nAudio > 2\nTotal\n"), None)
    assert "line 3: 'Audio' and 'audio'" in said() and "line 4: 'Total'" in said()


def test_the_real_taxonomy(data_dir):
    tree = tree_of(data_dir / "google_taxonomy" / "taxonomy.csv", None)
    assert len(tree.actions) == 4719
    assert np.bincount(tree.depth).tolist() == [1, 21, 192, 1349, 2203, 1385, 397, 48]


NODES = ["A", "A > a1", "A > a2", "B", "B > b1"]
TIERS = (
    "Relational ID System\t\tTiers\t\tExtension\nUnique ID\tParent\tTier 1\tTier 2\t\n"
    "A\t\tA\t\t\na1\tA\tA\ta1\tSCD\na2\tA\tA\ta2\t\nB\t\tB\t\t\nb1\tB\tB\tb1\t\n"
)
SHOP = (
    "Handle,Body (HTML),Type,Variant SKU\n"
    'a1,"<p>Soft,\nwarm</p>",A,a1-s\na1,,,a1-m\na1,,,\na2,,A,a2\nb1,,B,b1-s\nb1,,,b1-m\n'
)
REPORT = "day,group,ad\n1,A,a1\n1,A,a2\n1,B,b1\n2,A,a1\n2,B,b1\n"


def listed(form, top=""):
    return top + "".join(form.format(i, path) + "\n" for i, path in enumerate(NODES, 10))


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        (listed("{1}", "path\n"), None),
        (listed("{1}"), None),
        (listed("{} - {}", "# Google_Product_Taxonomy_Version: 2021-09-21\n"), None),
        (listed("gid://x/{}   : {}", "# Taxonomy\n# Format: {GID} : {A} > ... > {B}\n\n"), None),
        (listed("id/{}: {}", "path\n"), {"path": ["path"]}),
        (listed("{}\t{}"), None),
        (listed("{} – {}"), None),
        (TIERS, {"levels": ["Tier 1", "Tier 2"]}),
        (TIERS, {"levels": ["Tier 1", "Tier 2"], "id": ["Unique ID"]}),
        (TIERS, {"parent": ["Parent"], "id": ["Unique ID"]}),
        (SHOP, {"levels": ["Type", "Handle"]}),
        (SHOP, {"levels": ["Type"], "id": ["Handle"]}),
        (SHOP, {"path": ["Type"], "id": ["Handle"]}),
        (REPORT, {"levels": ["group", "ad"]}),
        (REPORT, {"path": ["group"], "id": ["ad"]}),
        ("id,parent_id\nA,\nB,\na1,A\na1,\na2,A\nb1,B\nb1,B\n", None),
    ],
)
def test_exports_give_the_tree(content, layout, said):
    assert tree_of(file_of(content), layout) == T
    assert "warning" not in said()


def test_a_taxonomy_may_be_labelled_by_its_ids():
    tree = tree_of(file_of(listed("{} - {}")), {"path": ["path"], "id": ["id"]})
    assert tree == pb.Hierarchy.from_paths([("A", "11"), ("A", "12"), ("B", "14")])


def test_an_item_may_have_the_number_of_its_category():
    assert tree_of(file_of("id,path\n1,1\n2,1\n3,2\n"), None).actions == ("1", "2", "3")


def test_numbered_categories_are_not_ids():
    tree = tree_of(file_of("path\n1 - A > x\n1 - A > y\n2 - A > z\n"), None)
    assert tree.nodes[1:3] == (("1 - A",), ("2 - A",))


@pytest.mark.parametrize("content", [listed("{},{}"), listed("{1},9.99"), listed("{1}", "paht\n")])
def test_other_files_without_the_header_are_refused(content):
    with pytest.raises(ValueError, match="has no column"):
        tree_of(file_of(content), None)


def test_the_real_taxonomy_as_google_publishes_it(data_dir):
    paths = {}
    for row in pd.read_csv(data_dir / "google_taxonomy" / "taxonomy.csv").itertuples():
        paths[row.id] = (*paths.get(row.parent_id, ()), row.name)
    lines = [f"{key} - {' > '.join(path)}" for key, path in paths.items()]
    tree = tree_of(file_of("\n".join(["# Version: 2021-09-21", *lines])), None)
    assert set(tree.nodes) == {(), *paths.values()} and len(tree.actions) == 4719


def test_the_other_columns_line_up_with_the_actions():
    items = open_catalogue(file_of(SHOP), {"levels": ["Type", "Handle"]}, None).items
    assert items.text("Variant SKU").to_pylist() == ["a1-s", "a2", "b1-s"]


@pytest.mark.parametrize(
    ("content", "layout", "warning"),
    [
        ("d,a,s\nav,tv,1\nav,tv,2\nhome,lamps,\n", {"levels": [*"das"]}, "line 4: 'lamps' is"),
        ("d,a,s\nav,tv,\nhome,lamps,\n", {"levels": [*"das"]}, "line 2: 'tv' is"),
        ("id,parent_id\nA,\na1,A\nExported in May,\n", None, "line 4: 'Exported in May' is"),
        ('id,path\n1,A > x\n2,"A > x, B > y"\n3,B\n', None, "line 3: 'x, B' is taken as one"),
    ],
)
def test_rows_that_may_not_be_what_they_seem_get_a_warning(content, layout, warning, said):
    tree_of(file_of(content), layout)
    assert f"warning: f.csv, {warning}" in said()


def test_names_that_repeat_take_join(run):
    file_of("path\nA > other\nB > other\n"), file_of("action,reward\nB/other,1\n", "log.csv")
    fit = "fit f.csv log.csv -o s.npz --model gaussian --set scales=1 --set noise=1"
    assert "--join /" in run(fit, code=1).err
    run(f"{fit} --join /")
    file_of("path\nA > other\nB > other\nC > other\n")
    run("update s.npz --catalogue f.csv")
    assert pb.HierTS.load("s.npz").actions == ("A/other", "B/other", "C/other")
    assert counts() == [0, 1, 0]


HEADER = "Ad report\nCampaign,Ad,Impressions,Clicks\n"
ADS = "A,a1,1000,50\nA,a2,1500,40\nB,b1,1500,30\n"
FIT_REPORT = (
    "fit f.csv f.csv -o s.npz --levels Campaign,Ad --action Ad --reward Clicks --set scales=2,1,1"
)


def test_an_ad_report_is_its_own_catalogue_and_log(run):
    file_of(HEADER + ADS + "Total: Account,--,4000,120\n")
    assert "line 6: left out, since it is a total" in run(FIT_REPORT, "--trials=Impressions").err
    assert counts() == [1000, 1500, 1500]


def test_totals_without_their_trials_are_not_ranked_by_volume(run):
    file_of(HEADER + ADS)
    assert "pass --trials Impressions" in run(FIT_REPORT, "--set", "noise=1", code=1).err
    run(FIT_REPORT, "--set", "noise=1", "--trials", "")
    assert counts() == [1, 1, 1]


@pytest.mark.parametrize("block", [1 << 20, 70])
@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        (",,4000,120\n" + ADS, 3),
        (ADS + 'Gesamt,,"4.000",120\n', 3),
        (ADS + 'Total: Ads,--,"4,000",120\nTotal: Account,--,9000,--\nTotal: Video,--,0,0\n', 3),
        (ADS + "Summe: Anzeigen,--,4000,120\nSumme: Konto,--,4000,120\n", 3),
        (ADS + "B,b2,4000,121\n", 4),
        (ADS.replace("B,b1,1500,30\n", "B,b1,2500,90\n"), 3),
        ("A,a1,1,1\n" + "A,a1,0,0\n" * 5 + "A,a1,1,1\n", 7),
    ],
)
def test_which_rows_are_totals(rows, kept, block, monkeypatch):
    if block < 100:  # all but the last ad lie in the first piece
        monkeypatch.setattr(text_module, "BLOCK", len(HEADER) + 25)
    assert len(TableFile(text_module.InputFile(file_of(HEADER + rows)), [["Ad"]]).whole()) == kept


def test_attributed_conversions_are_fitted(run):
    file_of(HEADER + "A,a1,40,2.5\nA,a2,10,0.33\nB,b1,60,7.17\n")
    assert "clicks preset" in run(FIT_REPORT, "--trials=Impressions").err
    assert counts() == [40, 10, 60]


def test_conversions_without_trials_are_counted_and_get_a_remedy(run):
    file_of(HEADER + ADS + "A,a1,0,1\n" * 71)
    said = run(FIT_REPORT, "--trials=Impressions", code=1).err
    assert "line 6: with 0 trials" in said and "70 more" in said and "name with --trials" in said


def test_a_row_of_a_known_item_and_a_column_of_ids_are_never_totals(run):
    tree = tree_of(file_of("id,parent_id\n1,\n2,1\n3,1\n4,1\n10,3\n"), None)
    assert tree.actions == ("2", "4", "10")
    file_of("action,reward,n\n2,1,10\n2,2,10\n4,3,10\n10,6,30\n", "log.csv")
    run("fit f.csv log.csv -o s.npz --trials n --set scales=2,1,1")
    assert counts() == [20, 10, 30]


def test_a_total_with_a_thousands_separator_is_left_out(run):
    rows = 'a,600,30,1.25\nb,700,20,2.50\nc,800,10,3.75\nTotal,"2,100",60,7.50\n'
    file_of(f"ad,shown,clicks,cost\n{rows}")
    run("fit f.csv f.csv -o s.npz --levels ad --action ad --reward clicks --trials shown", *FIXED)
    assert counts() == [600, 700, 800]


@pytest.mark.parametrize(
    ("last", "items"),
    [
        ("Total,,,1880.94", 3),
        ("Grand total,,,1880.9", 3),
        ("Total: Account,--,--,5000", 3),
        ("Total,oil,t1,12.50", 4),
        ("Total Recall,dvd,t1,9999", 4),
    ],
)
def test_a_catalogues_total_may_sum_a_single_column(last, items):
    content = f"dept,aisle,sku,price\nA,x,a1,999.99\nA,x,a2,800.5\nB,y,b1,80.45\n{last}\n"
    assert len(tree_of(file_of(content), {"levels": ["dept", "aisle", "sku"]}).actions) == items


@pytest.mark.parametrize(
    "options",
    [
        "--levels campaign,adgroup --action adgroup",
        "--levels campaign,adgroup --action adgroup --join /",
        "--levels campaign,adgroup --action campaign,adgroup",
        "--levels campaign --id adgroup --action adgroup",
    ],
)
def test_an_action_may_be_several_columns(run, options):
    header = "campaign,adgroup,shown,clicks\n"
    file_of(f"{header}N,control,10,1\nN,test,20,2\nS,control,30,3\nS,test,40,39\n")
    run(f"fit f.csv f.csv -o s.npz {options} --reward clicks --trials shown", *FIXED)
    run(f"update s.npz {file_of(f'{header}S,control,5,0')}")
    assert pb.HierTS.load("s.npz").actions == ("N/control", "N/test", "S/control", "S/test")
    assert counts() == [10, 20, 35, 40]
    assert "S/control" in run("predict s.npz f.csv").out
    assert run("select s.npz --values f.csv:shown --available S/control").out == "S/control\n"


def test_a_columns_name_may_hold_a_comma(run):
    file_of('"ad, name",reward\na,1\nb,0\n'), file_of("path\na\nb\n", "items.csv")
    run("fit items.csv f.csv -o s.npz", "--action", "ad, name", *FIXED)
    assert counts() == [1, 1]


def test_a_catalogue_may_come_through_a_pipe(run):
    os.mkfifo("pipe")
    threading.Thread(target=file_of, args=(listed("{1}"), "pipe"), daemon=True).start()
    assert "3 actions" in run("explain pipe --model clicks", *FIXED).out
