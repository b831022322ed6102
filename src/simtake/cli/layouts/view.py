from pathlib import Path

from simtake.cli.options import Flag
from simtake.cli.reading import CONFINED, Allowing
from simtake.cli.studio import announce


def view(
    file: Path, /, *settings: str, port: int | None = None, no_open: Flag = False, allowing: Allowing = CONFINED
) -> None:
    """Browse layouts in the studio, and the rejected candidates with their reasons. Prints the page's address.

    Args:
        file: A layout file.
        settings: Each is key=value. env_spec and assets (by default those that the file records), and viewer_eye
            with viewer_lookat, each as [x,y,z].
        port: By default 8420, or the next free one.
        no_open: Do not open a browser.
    """
    from simtake.layouts.browsing import ViewSettings
    from simtake.layouts.settings import parse_settings
    from simtake.layouts.validating import validated
    from simtake.viewing import show_layouts

    given = validated(ViewSettings, parse_settings(settings), "layouts view")
    running = show_layouts(
        file,
        given.env_spec,
        assets=given.assets,
        eye=given.viewer_eye,
        lookat=given.viewer_lookat,
        port=port,
        open_browser=not no_open,
        block=False,
        allow_outside=allowing.allowed,
    )
    announce(running)
