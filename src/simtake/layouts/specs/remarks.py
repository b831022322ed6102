"""What a spec asks for that is not done, gathered so that it is said once."""

from dataclasses import dataclass, field

from simtake.core.errors import warn


@dataclass
class Remarks:
    """Filled in while a spec is read."""

    unused: list[str] = field(default_factory=list)
    unrecordable: list[str] = field(default_factory=list)

    def unsupported(self, what: str, cause: str, remedy: str) -> None:
        """Note something that has no effect here, and that a recorded layout could not hold."""
        self.unused.append(what)
        self.unrecordable.append(f"{cause}: {remedy}.")

    def report(self, source: str) -> None:
        """Warn of all that is unused."""
        if self.unused:
            warn(f"{source}: these have no effect in simtake: {', '.join(dict.fromkeys(self.unused))}.")
