"""Which prim each part of a model becomes."""

import re
from collections import defaultdict
from collections.abc import Sequence

import mujoco
import numpy as np

from simtake.physics.names import names_of
from simtake.usd.names import unique_identifiers
from simtake.usd.specs import Place

WORLD = "/World"

_COPY = re.compile(r"(env_\d+)/(.*)", re.DOTALL)
_SOFT = ("flex", "skin", "tendon")
_STEMS = {"jnt": "joint", "cam": "camera"}


def is_tracking(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """Which of each `cam` or `light` track or aim at something, and so do not move rigidly with their body."""
    modes, targets = getattr(model, f"{kind}_mode"), getattr(model, f"{kind}_targetbodyid")
    tracks = np.isin(modes, [int(mujoco.mjtCamLight.mjCAMLIGHT_TRACK), int(mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM)])
    return tracks | ((modes != int(mujoco.mjtCamLight.mjCAMLIGHT_FIXED)) & (targets >= 0))


class PrimPaths:
    """Hands out prim paths. Bodies choose first, then the model's other parts, then whoever calls `claim`.

    Whatever has a world pose or world points of its own is a child of `/World`, or of its environment.

    Attributes:
        places: For `body`, `geom`, `jnt` and so on, the place of each by id. The world body is `/World`.
        groups: The Xforms that hold environments, parents first.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._taken: defaultdict[str, set[str]] = defaultdict(set)
        self._roots = {"": WORLD}
        self.groups: list[Place] = []
        names = names_of(model, "body")
        self._envs = _body_envs(names, model.body_parentid.tolist())
        self.places = {"body": self._place_bodies(names)}
        for kind in ("flex", "skin", "cam", "light", "jnt", "geom", "site", "tendon"):
            self.places[kind] = self._place_parts(model, kind)

    def claim(self, parent: str, name: str) -> Place:
        """A free place for a prim that is no part of the model, named as nearly like `name` as can be."""
        return self._claim(parent, [name], [""])[0]

    def release(self, path: str) -> None:
        """Undo the `claim` of a prim that has been removed, and those of its children."""
        parent, _, name = path.rpartition("/")
        self._taken[parent].discard(name)
        self._taken.pop(path, None)

    def environment(self, place: Place) -> str:
        """The environment, such as `env_3`, that a prim is in; empty if it is in none."""
        inside = bool(self.groups) and place.path.startswith(f"{self.groups[0].path}/")
        return place.path.split("/")[3] if inside else ""

    def _claim(self, parent: str, wanted: Sequence[str], labels: Sequence[str]) -> list[Place]:
        chosen = unique_identifiers(wanted, self._taken[parent])
        self._taken[parent].update(chosen)
        return [Place(f"{parent}/{name}", label) for name, label in zip(chosen, labels, strict=True)]

    def _root(self, env: str) -> str:
        if env not in self._roots:
            if not self.groups:
                self.groups.append(self.claim(WORLD, "envs"))
            self.groups.append(self.claim(self.groups[0].path, env))
            self._roots[env] = self.groups[-1].path
        return self._roots[env]

    def _place_bodies(self, names: list[str]) -> list[Place]:
        members = defaultdict(list)
        for body in range(1, len(names)):
            members[self._envs[body]].append(body)
        places = {0: Place(WORLD)}
        for env in sorted(members, key=bool):  # The world's own bodies first: one of them may be called `envs`.
            places |= self._place_siblings(self._root(env), members[env], names, "body")
        return [places[body] for body in range(len(names))]

    def _place_parts(self, model: mujoco.MjModel, kind: str) -> list[Place]:
        names = names_of(model, kind)
        free = is_tracking(model, kind) if kind in ("cam", "light") else np.full(len(names), kind in _SOFT)
        members = defaultdict(list)
        for index, body in enumerate(owners_of(model, kind).tolist()):
            if body > 0 and not free[index]:
                members[self.places["body"][body].path].append(index)
            else:
                members[self._root(_split(names[index])[0] or self._envs[max(body, 0)])].append(index)
        places: dict[int, Place] = {}
        for parent, ids in members.items():
            places |= self._place_siblings(parent, ids, names, _STEMS.get(kind, kind))
        return [places[index] for index in range(len(names))]

    def _place_siblings(self, parent: str, ids: list[int], names: list[str], stem: str) -> dict[int, Place]:
        """Made-up names count among siblings, so that every copy of a scene has the same ones."""
        own = {index: name for index in ids if (name := _split(names[index])[1])}
        named, unnamed = list(own), [index for index in ids if index not in own]
        places = self._claim(parent, list(own.values()), [names[index] for index in named]) if named else []
        if unnamed:
            made_up = [f"{stem}_{count}" for count in range(len(unnamed))]
            places += self._claim(parent, made_up, [names[index] for index in unnamed])
        return dict(zip(named + unnamed, places, strict=True))


def _split(name: str) -> tuple[str, str]:
    """The environment that a name starts with, if any, and the rest."""
    match = _COPY.fullmatch(name)
    return (match[1], match[2]) if match else ("", name)


def _body_envs(names: list[str], parents: list[int]) -> list[str]:
    """Each body's environment. An unnamed body takes its nearest named ancestor's, or else its descendants'."""
    envs = [_split(name)[0] if name and body else None for body, name in enumerate(names)]
    for body in range(1, len(names)):
        if envs[body] is None:
            envs[body] = envs[parents[body]]
    below: defaultdict[int, set[str]] = defaultdict(set)
    for body in range(len(names) - 1, 0, -1):
        env = envs[body]
        below[parents[body]] |= below[body] if env is None else {env}
    for body in range(1, len(names)):
        if envs[body] is None:
            envs[body] = below[body].pop() if len(below[body]) == 1 else envs[parents[body]]
    return [env or "" for env in envs]


def owners_of(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """The body of each part; for a flex, skin or tendon, one of its bodies, or -1."""
    if kind == "flex":
        return model.flex_vertbodyid[model.flex_vertadr]
    if kind == "tendon":
        ends = model.tendon_adr + model.tendon_num - 1
        sites = np.where(model.wrap_type[ends] == int(mujoco.mjtWrap.mjWRAP_SITE), model.wrap_objid[ends], -1)
        return np.append(model.site_bodyid, -1)[sites]
    if kind == "skin":
        return model.skin_bonebodyid[model.skin_boneadr]
    return getattr(model, f"{kind}_bodyid")
