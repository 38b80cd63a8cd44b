import json
import re
import shlex

import pytest

from tests.end_to_end.test_main_job import has_learned, running
from tests.processes import ROOT, eventually


def test_the_readmes_example_answers_as_it_shows(tmp_path):
    text = (ROOT / "README.md").read_text()
    example, shown = re.search(
        r"(stream-linreg run .*?)```\s*```json\n(.*?)```", text, re.S
    ).groups()
    flags = shlex.split(example.splitlines()[0])[2:-2]
    rows, question = re.findall(r"-d '(.*?)'", example, re.S)
    accepted, answer = map(json.loads, shown.splitlines())
    with running(*flags, tmp_path) as (service, client):
        assert client.post("/rows", content=rows).json() == accepted
        eventually(has_learned(client, accepted["accepted"]), watching=[service])
        found = client.post("/predict", content=question).json()
    assert found == answer | {"predictions": pytest.approx(answer["predictions"])}
