"""Unmodified dm_control programs under `simtake run`. `make check-interop` does the same for other libraries."""

import pytest

from environment_runs import check_environment


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reacher", "manipulator", "quadruped"])
def test_it_records_without_changing_the_run_and_verifies(name, tmp_path, monkeypatch, opengl):
    monkeypatch.setenv("MUJOCO_GL", "egl")  # The quadruped uploads its terrain at each reset.
    check_environment(name, tmp_path)
