"""Starting Ray so that it stays on this machine, or joining a cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from simtake.core.errors import InputError, StateError
from simtake.core.extras import require

_PATIENCE = 5.0
_QUIET = {"logging_level": logging.ERROR, "configure_logging": True}
_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, on any system this is what keeps Ray on loopback.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # Or Ray, which knows of no GPU, would hide it from a policy.
}


def import_ray() -> Any:
    """Ray, or an error that says how to install it."""
    return require("ray", "ray", "Working in several processes")


@contextmanager
def kept_local() -> Iterator[dict[str, Any]]:
    """What is started in this block asks nothing of the network. Yields the arguments that a node needs for that.

    Ray has no switch for two things. Its API server starts even without the dashboard, and asks the metadata services
    of three clouds where it is, even with usage statistics off; so it is not started. And it probes for every kind of
    accelerator whose number it is not told; so it is told that there are none.
    """
    ray = import_ray()
    with ExitStack() as stack:
        try:
            from ray._private import accelerators, node, ray_constants

            stack.enter_context(mock.patch.object(node.Node, "start_api_server", lambda *given, **named: None))
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            kinds = accelerators.get_all_accelerator_resource_names() - {"GPU"}
        except (ImportError, AttributeError) as error:
            raise StateError(
                f"Ray {ray.__version__} cannot be kept off the network in the way that simtake knows ({error}). "
                "Start it yourself with `ray start --head`, and pass --ray-address auto."
            ) from error
        stack.enter_context(mock.patch.dict(os.environ, _LOCAL))
        yield {"num_gpus": 0, "resources": dict.fromkeys(kinds, 0), "include_dashboard": False}


def start_local(cores: int) -> None:
    """A cluster of one node, on loopback."""
    with kept_local() as arguments:
        import_ray().init("local", num_cpus=cores, **arguments, **_QUIET)


def join(address: str) -> None:
    """Connect to a cluster. Ray itself would keep trying a dead address for minutes."""
    ray = import_ray()
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError, ValueError, ImportError) as error:
        ray.shutdown()
        raise StateError(f"Cannot join the Ray cluster at {address}: {str(error).strip()}") from error


def _require_listener(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(f"A Ray address is host:port, ray://host:port or auto, not {address!r}.")
    try:
        socket.create_connection((host, port), _PATIENCE).close()
    except (OSError, UnicodeError) as error:
        raise StateError(
            f"There is no Ray cluster at {address}: {getattr(error, 'strerror', None) or error}. Check the address "
            "that `ray start --head` printed, or use --workers N to work on this machine."
        ) from error
