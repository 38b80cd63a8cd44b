import pytest

from tests.training.streams import columns_of, learner_for, served


def test_first_rows_that_come_singly_keep_the_names_of_their_crossed_terms():
    learner = learner_for(formula="x:city", features=("city",), forget="never")
    for i in range(40):
        learner.learn(columns_of([{"x": i % 7, "city": "ab"[i % 2], "y": (i % 7) * (1 + i % 2)}]))
    asked = [{"x": 5, "city": "a"}, {"x": 5, "city": "b"}]
    assert served(learner).predict(asked) == pytest.approx([5, 10])
