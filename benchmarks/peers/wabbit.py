"""Vowpal Wabbit's own driver over a file in its own format: `wabbit.py FILE [OPTIONS]`."""

import sys

from vowpalwabbit import Workspace

Workspace(arg_list=["--quiet", "--data", *sys.argv[1:]]).finish()
