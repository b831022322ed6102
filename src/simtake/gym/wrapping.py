"""One class name for both of Gymnasium's kinds of wrapper."""

from typing import TYPE_CHECKING, Any, Self

from gymnasium import Wrapper
from gymnasium.vector import VectorEnv, VectorWrapper


class EitherWrapper:
    """Calling a subclass makes whichever of its own two subclasses fits: a `Wrapper` or a `VectorWrapper`."""

    env: Any

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Self:
        return super().__new__(_fitted(cls, isinstance(env, VectorEnv)))

    def __init__(self, env: Any) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._vector = isinstance(env, VectorEnv)

    @classmethod
    def class_name(cls) -> str:
        return next(each for each in cls.__mro__ if not each.__name__.startswith("_")).__name__

    def __repr__(self) -> str:
        return f"<{self.class_name()}{self.env}>"

    __str__ = __repr__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _fitted(cls: Any, vector: bool) -> Any:
    """`cls` as a wrapper of one kind. A user's subclass, which has no such pair, is joined to one of its parent's."""
    if {Wrapper, VectorWrapper} & set(cls.__mro__):
        return cls
    parent = next(each for each in cls.__mro__ if EitherWrapper in each.__bases__)
    own = next(each for each in parent.__subclasses__() if (VectorWrapper if vector else Wrapper) in each.__bases__)
    return own if cls is parent else type(cls.__name__, (cls, own), {"__module__": cls.__module__})
