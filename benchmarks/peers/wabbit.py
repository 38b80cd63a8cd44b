"""Vowpal Wabbit's own driver over a file in its own format: `wabbit.py FILE [OPTIONS]`."""

import sys

from vowpalwabbit import Workspace

# One thread uses less CPU in all than a parser thread beside the learner.
Workspace(arg_list=["--quiet", "--onethread", "--data", *sys.argv[1:]]).finish()
