"""Unmodified programs in other people's environments, under `simtake run`. Run by `make check-interop`."""

import pytest

from environment_program import ENVIRONMENTS
from environment_runs import check_environment


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_it_records_without_changing_the_run_and_verifies(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")  # gym-aloha renders as it steps.
    check_environment(name, tmp_path)
