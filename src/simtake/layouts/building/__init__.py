"""An environment as a MuJoCo model: from a spec, or from a model that a user has already."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from simtake.core.files import PathLike
from simtake.core.imports import lazy_names

if TYPE_CHECKING:
    from simtake.layouts.building.from_model import environment_of
    from simtake.layouts.building.from_spec import build
    from simtake.layouts.environment import Environment

__all__ = ["build", "environment_of", "load_environment"]

# The spec reader imports the built-ins' names, which must not cost it the import of the mesh libraries.
__getattr__, _ = lazy_names(__name__, {"build": "from_spec", "environment_of": "from_model"})


def load_environment(
    source: PathLike | Mapping[str, Any], assets: PathLike | Mapping[str, Any] | None = None
) -> "Environment":
    """Read an environment spec, compile it, and check that its relations can be met.

    Args:
        source: A YAML file, or its content.
        assets: A registry that says what each `registry_name` is, as a file or its content.

    Raises:
        MissingFileError: The spec, or a file that it needs, does not exist.
        InputError: It is not valid, an asset cannot be built, or the objects cannot be placed.
    """
    from simtake.layouts.building.from_spec import build
    from simtake.layouts.placement import check_placeable
    from simtake.layouts.specs import read_spec

    environment = build(read_spec(source, assets))
    check_placeable(environment)
    return environment
