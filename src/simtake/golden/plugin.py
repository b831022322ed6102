"""The pytest plug-in. Every pytest run imports this, so NumPy and MuJoCo are imported only when a block begins."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from simtake.core.errors import SimtakeError, count
from simtake.golden.file_names import golden_path

if TYPE_CHECKING:
    from simtake.replay.tolerance import Tolerance

_WRITTEN, _UNCHANGED = "simtake_golden_written", "simtake_golden_unchanged"
"""Properties of a test's report, which reach the main process from xdist's workers."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("simtake").addoption(
        "--simtake-update", action="store_true", help="write the golden files of simtake_golden, and do not compare"
    )


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.getoption("simtake_update"):
        return
    reports = (report for group in terminalreporter.stats.values() for report in group)
    properties = [each for report in reports for each in getattr(report, "user_properties", ())]
    written, same = ({path for name, path in properties if name == wanted} for wanted in (_WRITTEN, _UNCHANGED))
    terminalreporter.write_sep("-", f"simtake: {count(len(written), 'golden file')} written, {len(same):,} unchanged")
    for path in sorted(written):
        terminalreporter.write_line(path)


class GoldenBlocks:
    """What the fixture `simtake_golden` gives: call it for each block of one test."""

    def __init__(self, request: pytest.FixtureRequest, folders: pytest.TempPathFactory) -> None:
        self._test, self._folders = request.node, folders
        self._is_update = bool(request.config.getoption("simtake_update"))
        self._paths: set[str] = set()
        self._unnamed = 0
        self.unentered = 0

    def __call__(
        self, model: Any, data: Any, *, tolerance: "float | Tolerance" = 0.0, name: str | None = None
    ) -> AbstractContextManager[Path]:
        """Record the steps of `data` in a `with` block, and fail the test if they differ from the golden file's.

        Args:
            tolerance: What a pose, joint, velocity or input may be off by. By default nothing.
            name: Tells the file from those of the test's other blocks, which otherwise are numbered.

        Returns:
            A context manager, which gives the golden file's path.
        """
        __tracebackhide__ = True
        if name is None:
            self._unnamed += 1
            name = str(self._unnamed) if self._unnamed > 1 else None
        chain = self._test.listchain()
        module = max(place for place, node in enumerate(chain) if isinstance(node, pytest.File))
        path = golden_path(chain[module].path, [node.name for node in chain[module + 1 :]], name)
        if path.name in self._paths:
            pytest.fail(f"Two blocks of this test are called {name!r}. Give each a name of its own.", pytrace=False)
        self._paths.add(path.name)
        self.unentered += 1
        return self._block(model, data, tolerance, path)

    @contextmanager
    def _block(self, model: Any, data: Any, tolerance: "float | Tolerance", path: Path) -> Iterator[Path]:
        from simtake.golden.check import GoldenCheck

        __tracebackhide__ = True
        self.unentered -= 1
        check = GoldenCheck(model, data, path, tolerance)
        with check.watching():
            yield path
        problem = None
        try:
            if self._is_update:
                self._test.user_properties.append((_WRITTEN if check.update() else _UNCHANGED, check.label))
            else:
                problem = check.compare(lambda: self._folders.mktemp("simtake-golden-"))
        except SimtakeError as error:
            problem = str(error)
        if problem:
            pytest.fail(problem, pytrace=False)


@pytest.fixture
def simtake_golden(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[GoldenBlocks]:
    """`with simtake_golden(model, data):` compares the block's MuJoCo steps with a golden file beside the test.

    `--simtake-update` writes the file. The keywords are `tolerance` and `name`.
    """
    yield (blocks := GoldenBlocks(request, tmp_path_factory))
    if blocks.unentered:
        pytest.fail("simtake_golden checked nothing. Write `with simtake_golden(model, data):`.", pytrace=False)
