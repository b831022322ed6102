"""One class name for both of Gymnasium's kinds of wrapper."""

from typing import TYPE_CHECKING, Any, Self

from gymnasium.vector import VectorEnv, VectorWrapper


class EitherWrapper:
    """Calling a subclass makes whichever of its own two subclasses fits: a `Wrapper` or a `VectorWrapper`."""

    env: Any

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Self:
        vector = isinstance(env, VectorEnv)
        fitting = (each for each in cls.__subclasses__() if issubclass(each, VectorWrapper) == vector)
        return super().__new__(next(fitting, cls))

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
