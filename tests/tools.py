"""Outside programs that some tests need."""

import os
import shutil

import pytest


def require(program, purpose):
    """The program's path. Without it the test is skipped, except in CI, where that is a failure."""
    if (path := shutil.which(program)) is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{purpose} needs {program} on the PATH")
    return path
