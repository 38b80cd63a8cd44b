"""Vowpal Wabbit's own driver over a file in its own format: `wabbit.py FILE [OPTIONS]`."""

import os
import sys

from vowpalwabbit import Workspace

# Its parser thread wakes its learner thread for each row, which can cost more than the row, and
# the wheel has no --onethread. On one core, without preemption, they trade a full queue at a time.
if sys.platform == "linux":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

Workspace(arg_list=["--quiet", "--data", *sys.argv[1:]]).finish()
