"""`simtake run` puts this folder on PYTHONPATH, so every Python process of the command starts here.

It only waits for MuJoCo to be imported. Python 3.7 must be able to run it, with or without simtake.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would cost every process more than all the rest.
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_VARIABLE = "SIMTAKE_RUN"
_AWAITED = ("mujoco", "simtake.capture.step_hooks")
"""Recording needs the second, which may itself be what imports the first."""


class _Finder:
    """Has the other finders find MuJoCo, and starts recording once that has been imported."""

    def __init__(self, spool: str) -> None:
        self._spool, self._depth, self._is_finding = spool, 0, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _AWAITED or self._is_finding:
            return None
        from importlib.util import find_spec

        self._is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_finding = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)
        return spec

    def execute(self, loader: Any, module: ModuleType) -> None:
        self._depth += 1
        try:
            loader.exec_module(module)
        finally:
            self._depth -= 1
        if not self._depth and self in sys.meta_path and hasattr(sys.modules.get("mujoco"), "mj_step"):
            sys.meta_path.remove(self)
            self._record()

    def _record(self) -> None:
        try:
            from simtake.capture.program.installation import install

            install(self._spool)
        except Exception as error:
            problem = repr(error)
            if isinstance(error, ImportError) and (error.name or "").startswith("simtake"):
                problem = "it has no simtake, or an older one. In simtake's folder, run that Python's: pip install ."
            if sys.stderr:
                sys.stderr.write("simtake run: cannot record in " + sys.executable + ": " + problem + "\n")


class _Loader:
    """Stands in for a module's own loader, until the module is run."""

    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._finder.execute(self._loader, module)


_HERE = os.path.dirname(__file__)  # noqa: PTH120 - nor is pathlib imported.
sys.path[:] = [each for each in sys.path if each != _HERE]
sys.path_importer_cache.pop(_HERE, None)
_spool = os.environ.pop(_VARIABLE, None)  # Meanwhile, so that the copy of this file of an outer run does nothing.
if _spool:
    sys.meta_path.insert(0, _Finder(_spool))

# The program's own takes this module's place. If it has none, Python passes over the error, as it always does.
del sys.modules["sitecustomize"]
try:
    __import__("sitecustomize")
finally:
    if _spool:
        os.environ[_VARIABLE] = _spool
