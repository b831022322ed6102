"""OpenUSD and MuJoCo take paths as UTF-8 whatever the locale, so Python has to spell them the same way."""

import os
import sys
from pathlib import Path


def restart_in_utf8() -> None:
    """Under a locale of another encoding, run this program again in Python's UTF-8 mode. The terminal's is kept."""
    if sys.getfilesystemencoding() == "utf-8" or "utf8" in sys._xoptions:
        return
    try:
        b"/".join(map(os.fsencode, [str(Path.cwd()), *sys.argv])).decode()
    except (UnicodeError, OSError):  # Names here are in the locale's own encoding.
        return
    environment = {"PYTHONIOENCODING": sys.stdout.encoding, **os.environ, "PYTHONUTF8": "1"}
    os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], environment)
