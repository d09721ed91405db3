import pytest
import typer
from PIL import Image

from pgm_bandits.cli.commands.demo import demo
from pgm_bandits.studies.flights import Flights


@pytest.mark.slow
def test_the_tree_beats_the_flat_agents_on_real_flights(tmp_path, capsys):
    demo(runs=10, click_runs=0, plot=tmp_path / "regret.png", page=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "A proved gain." in page and 'id="fallers"' in page and "<polygon" in page
    out = capsys.readouterr().out
    rows = [line.split() for line in out.split("error  runs\n")[1].splitlines()[:4]]
    regret = {name: (float(mean), float(error)) for name, mean, error, _ in rows}
    for flat in ("FlatTS", "TS"):
        assert regret["HierTS"][0] + 2 * regret["HierTS"][1] < regret[flat][0] - 2 * regret[flat][1]
    told, error = regret["HierTS(horizon=1000)"]
    assert told + 2 * error < regret["HierTS"][0] - 2 * regret["HierTS"][1]
    assert "Gaussian tree" in out
    with Image.open(tmp_path / "regret.png") as image:
        assert image.format == "PNG"


def test_the_table_has_four_levels_and_plausible_rates():
    flights = Flights.load()
    assert set(flights.tree.depth[flights.tree.leaves]) == {4} and len(flights.rates) > 700
    assert 0.7 < flights.base_rate < 0.8 and all(0.01 < scale < 0.2 for scale in flights.scales)


def test_a_bad_plot_path_is_refused_before_any_work(tmp_path):
    with pytest.raises(typer.BadParameter, match="folder that exists"):
        demo(plot=tmp_path / "absent" / "regret.png")
