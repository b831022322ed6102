"""The scripted pick-and-place on an arm whose joints are each off by a constant, drawn anew for every episode."""

import numpy as np

from simtake.evaluation.scripted import PickAndPlace

ARM_JOINTS = 6


def act(model, data, episode):
    if episode.step == 0:
        episode.state["script"] = PickAndPlace(episode.environment)
        episode.state["script"].reset(data)
        episode.state["error"] = np.zeros(model.nu)
        episode.state["error"][:ARM_JOINTS] = episode.rng.normal(0, episode.params["error_rad"], ARM_JOINTS)
    return episode.state["script"](model, data) + episode.state["error"]
