"""What the pictures show, read back from their axes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure

import boltzkit as bk
from boltzkit import plotting
from tests.oracle import digits

TRAIN, TEST, _ = digits()
HOSTILE = ["$x$", r"$\nosuch$", "_hidden", "<script>"]


def test_filters_and_samples_are_tiles_on_the_given_axes(digits_model):
    ax = Figure().add_subplot()
    assert plotting.samples(digits_model, TRAIN[:4], ax) is ax
    np.testing.assert_array_equal(ax.images[0].get_array()[9:, :8], TRAIN[2].reshape(8, 8))
    weights = max(digits_model.components_, key=np.linalg.norm)
    tile = plotting.filters(digits_model, 1).images[0].get_array()
    np.testing.assert_allclose(tile.ravel(), 0.5 + weights / 2 / abs(weights).max(), atol=1e-6)


def test_the_curve_and_the_activity(digits_model):
    curve = [[point["update"], point["log_likelihood"]] for point in digits_model.history_]
    assert plotting.learning_curve(digits_model).lines[0].get_xydata().tolist() == curve
    features = digits_model.transform(TEST)
    shown = plotting.hidden_activity(features).images[0].get_array()
    np.testing.assert_allclose(shown.mean(0), np.sort(features.mean(0))[::-1], 1e-4)


def test_samples_against_data(digits_model):
    def points(draw, collection=0):
        return np.asarray(draw(digits_model, TRAIN, TEST).collections[collection].get_offsets())

    expected = np.column_stack([TRAIN.mean(0), TEST.mean(0)])
    np.testing.assert_allclose(points(plotting.means), expected, atol=1e-5)
    real, drawn = (pd.DataFrame(rows).corr().to_numpy() for rows in (TRAIN, TEST))
    pairs = np.triu(~np.isnan(real + drawn), 1)
    expected = np.sort(np.column_stack([real[pairs], drawn[pairs]]), 0)
    np.testing.assert_allclose(np.sort(points(plotting.correlations), 0), expected, atol=1e-5)
    spreads = np.linalg.eigvalsh(np.cov(TRAIN.T))[::-1][:2]
    np.testing.assert_allclose(points(plotting.principal_components).var(0, ddof=1), spreads, 1e-3)


def test_a_logo_s_letters_are_as_high_as_their_bits():
    alignment = ["AC" + "ACGT"[k % 4] * 6 for k in range(8)] + [
        "AG" + "ACGT"[k % 4] * 6 for k in range(8)
    ]
    model = bk.RBM(2, n_iter=1, random_state=0).fit(alignment)
    boxes = [
        patch.get_path().get_extents().extents for patch in plotting.logo(model, alignment).patches
    ]
    expected = [[0.55, 0, 1.45, 2], [1.55, 0, 2.45, 0.5], [1.55, 0.5, 2.45, 1]]
    np.testing.assert_allclose(boxes, expected, atol=1e-5)


def test_bands_are_quantiles_of_the_futures():
    futures = np.arange(101.0)[:, None, None] + np.zeros((3, 1))
    ax = plotting.forecast(np.zeros((5, 1)), futures)
    spans = [band.get_paths()[0].get_extents().extents.round(6).tolist() for band in ax.collections]
    assert spans == [[5, 5, 7, 95], [5, 25, 7, 75]]
    assert ax.lines[1].get_ydata().tolist() == [50] * 3


def test_alarms_are_marked_by_their_cause():
    ax = plotting.surprise([0, 5, 1, 7], [10, 20, 30, 40], 2, ["a", "b", "a", None])
    assert [own.get_offsets().tolist() for own in ax.collections] == [[[20, 5]], [[40, 7]]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["threshold", "b", "other"]


@pytest.mark.parametrize("kind", ["filters", "topics", "forecast", "surprise", "codes"])
def test_users_text_stays_text(kind, tmp_path):
    table = pd.DataFrame(TRAIN[:40, 19:23], columns=HOSTILE)
    model = bk.RBM(2, n_iter=1, random_state=0).fit(table)
    ax = {
        "filters": lambda: plotting.filters(model),
        "topics": lambda: plotting.topics(model),
        "forecast": lambda: plotting.forecast(table, [table[:2]] * 2, HOSTILE[1]),
        "surprise": lambda: plotting.surprise([1] * 4, pd.Series(range(4), name="$t$"), 0, HOSTILE),
        "codes": lambda: plotting.code_map(table[:4], HOSTILE),
    }[kind]()
    with rc_context({"svg.fonttype": "none"}):
        plotting.save(ax, tmp_path / "picture.svg")
    drawn = (tmp_path / "picture.svg").read_text()
    assert r"$\nosuch$" in drawn
    assert "<script>" not in drawn
    assert kind == "forecast" or "_hidden" in drawn


def test_a_notebook_shows_a_summary_with_names_as_text():
    model = bk.RBM(3, n_iter=20, random_state=0)
    assert "n updates" not in model._repr_html_()
    model.fit(pd.DataFrame(TRAIN[:, 19:23], columns=HOSTILE))
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert f'n updates</th><td style="text-align:left">{model.n_updates_}<' in page
        assert "_hidden, &lt;script&gt;" in page
