"""The figures that are read from stored results, and the page that is made of them."""

import pytest
import report
from harness import results
from harness.results import Row
from harness.tables import SECTIONS
from harness.targets import targets


def timed(seconds, heat=None):
    return {"config": {"block": 1}, "heat_seconds": heat or seconds, "seconds": seconds}


def row(example, ours, theirs, name="row"):
    return Row(name, example, "", 12, "GB/s", {"tileweave": ours, "TileLang": theirs})


def against_tilelang(rows):
    return [target for target in targets(rows) if target.work.startswith("Every example")]


def test_the_page_and_the_chart_are_up_to_date_with_the_results():
    for path, text in report.generated_files().items():
        assert path.read_text() == text, "run `python benchmarks/report.py`"


def test_the_heat_chooses_the_configuration_and_the_final_gives_the_figure():
    one = row("a", [timed(2, heat=5), timed(3, heat=1)], [{"config": {}, "error": "wrong"}, timed(6)])
    assert (one.rate("tileweave"), one.rate("tileweave", tuned=False)) == (4, 6)
    assert (one.ratio("TileLang"), one.ratio("TileLang", tuned=False)) == (2, None)


def test_an_example_counts_once_however_many_rows_it_has():
    mean, lowest = against_tilelang([row("a", [timed(1)], [timed(8)])] * 5 + [row("b", [timed(2)], [timed(1)])])
    assert (mean.figure, mean.met, lowest.figure, lowest.met) == (pytest.approx(2), True, 0.5, False)


def test_a_row_that_only_tilelang_runs_misses_the_target():
    rows = [row("a", [timed(1)], [timed(2)]), row("b", [{"config": {}, "error": "wrong"}], [timed(1)])]
    assert not against_tilelang(rows)[1].met


def test_a_near_miss_is_not_rounded_up_to_the_target():
    assert "| 0.94 | **no** |" in SECTIONS["targets"]({}, [row("a", [timed(1000)], [timed(949)])])


def test_the_untuned_mean_compares_the_default_configurations():
    rows = [row("a", [timed(2), timed(1)], [timed(3), timed(1)])]
    assert "TileLang is 1.50." in SECTIONS["untuned"]({}, rows)
    assert "No example ran" in SECTIONS["untuned"]({}, [row("a", [timed(1)], [{"config": {}, "error": "wrong"}])])


def test_results_are_read_back_as_written_and_other_versions_are_refused(tmp_path):
    path, rows = tmp_path / "results.json", [row("a", [timed(1)], [{"config": {}, "error": '{"config"\n     }'}])]
    results.save(path, {"budget": 4}, rows)
    assert results.load(path) == ({"budget": 4}, rows)
    path.write_text('{"version": 1}')
    with pytest.raises(ValueError, match="format version 1"):
        results.load(path)
