"""Edit plans and the regression model of the search attacks."""

import numpy as np
import pytest

from rankbench.toolkit import Change, Document, Effects, Prior, Site, edited
from rankbench.toolkit.search.plans import TOKEN_SPLITTER, get_edited_indices


def test_edited_applies_one_edit_per_change():
    plan = (
        Change(Site(1, False), "or"),
        Change(Site(3, True), "end"),
        Change(Site(1, True), "x"),
        Change(Site(1, True), "y"),
        Change(Site(0, True), TOKEN_SPLITTER),
    )
    text = edited(Document("life-cycle"), plan)
    assert text == "°life x y or cycle end"
    assert [Document(text).tokens[index] for index in get_edited_indices(plan)] == [word for _, word in plan]


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_effects_at_any_score_scale_are_recovered(scale):
    rng = np.random.default_rng(0)
    expected, rows = rng.normal(size=20), rng.integers(2, size=(60, 20)).astype(float)
    effects = Effects(Prior(np.zeros(20), np.ones(20)), rows, list(scale * (rows @ expected + 7)), np.full(60, 0.01))
    assert np.corrcoef(effects.mean, expected)[0, 1] > 0.999
    assert np.corrcoef(effects.sample(rng), expected)[0, 1] > 0.99


def test_effects_with_denormal_differences_keep_the_prior():
    effects = Effects(Prior(np.ones(2), np.ones(2)), np.eye(3, 2), [0.0, 0.0, -5e-324], np.ones(3))
    assert list(effects.mean) == [1, 1]
