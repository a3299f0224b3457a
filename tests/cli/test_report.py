from html.parser import HTMLParser
from pathlib import Path

import pytest

from ranvier.cli.report.charts import Axis

COMMON = ["Learning curves", "Column importance", "How each column was read"]


class Page(HTMLParser):
    def __init__(self, name):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), {}
        self.feed(Path(name).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.lasttag, []).append(text)


@pytest.mark.parametrize(("name", "picture"), [("price", "Predicted against actual"), ("market", "Confusion matrix")])
def test_the_report_has_every_section_and_needs_no_other_file(ranvier, name, picture):
    page = Page(f"{name}.html")
    assert page.texts["h2"] == ["Scores", picture, "Calibration", *COMMON]
    assert not page.attributes & {"src", "href"}
    first_score = ranvier(f"info {name}.rvn").stdout.split("Baseline")[1].splitlines()[1].split()
    assert page.texts["td"][:3] == first_score


def test_awkward_names_and_cells_stay_text_everywhere(ranvier, houses):
    name, label = "[red]a\"'); <b>--", '=<script>"x"</script>[/]\x1b[31m'
    frame = houses[["town", "area", "market"]].replace({"luxury": label, "Basel": "O'Brien\\"})
    frame.rename(columns={"town": name}).to_csv(path := "&lt[1]'.csv", index=False)
    shown = ranvier("train -t market -o m.rvn --layers 4 --report r.html", path).stdout
    spelt = label.replace("\x1b", "\\x1b")
    assert (name in shown, spelt in shown, "\x1b" in shown) == (True, True, False)
    page = Page("r.html")
    assert (page.tags & {"script", "b"}, name in page.texts["td"], spelt in page.texts["span"]) == (set(), True, True)
    frame = ranvier("predict m.rvn --probabilities", path, "--keep", name).frame
    assert (frame.columns[0], set(frame["prediction"])) == (name, {"'" + label, "ordinary"})
    assert "O'Brien\\" in set(frame[name])


@pytest.mark.parametrize("values", [[0, 0], [5], [-3, 1e7], [1e-12, 3e-12], [0.1, float("nan"), 0.7], [1e300, 2e300]])
def test_an_axis_covers_its_values_with_a_few_different_ticks(values):
    axis = Axis("", values)
    labels = list(map(axis.label, axis.ticks))
    assert 0 < axis.share(values[0]) < 1
    assert 2 <= len(set(labels)) == len(labels) <= 8
