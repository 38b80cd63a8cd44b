import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.suite import schedule, survive


@pytest.mark.timeout(900)
def test_every_row_counts_once_through_one_fault_of_each_kind(private_broker, tmp_path):
    rows, answered = survive(private_broker, tmp_path, schedule(len(FAULTS), seed=0), seed=0)
    assert rows > 1000 and answered > 100


def test_the_suite_notices_workers_that_resume_one_record_early(broker, tmp_path):
    with pytest.raises(AssertionError, match="wrong count"):
        survive(broker, tmp_path, ["kill -9"], seed=0, broken_offsets=True)
