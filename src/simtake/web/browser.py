"""Opens the studio in the user's browser without showing its token to other users of the machine."""

import html
import sys
import webbrowser
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread, Timer

_START_SECONDS = 300
"""How long a browser may take to start. The redirect file is deleted then, or when the program ends."""


def open_in_browser(url: str) -> None:
    """Show `url` in the default browser, or print it if there is none. Returns at once.

    Every user can list a browser's arguments, so it is given a redirect file that only this user can read.
    """
    home = Path.home()
    # A browser that is installed as a snap, as on Ubuntu, sees neither /tmp nor hidden folders.
    folder = TemporaryDirectory(prefix="simtake-studio-", dir=home if (home / "snap").is_dir() else None)
    redirect = Path(folder.name, "studio.html")
    redirect.touch(0o600)
    redirect.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">', "utf-8")
    expiry = Timer(_START_SECONDS, folder.cleanup)
    expiry.daemon = True
    expiry.start()

    def launch() -> None:
        if not webbrowser.open(redirect.as_uri()):
            print(f"No browser could be started. Open {url}", file=sys.stderr)

    Thread(target=launch, daemon=True).start()  # Some browsers do not return.
