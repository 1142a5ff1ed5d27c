"""Starts the demo of an installed tenzr-tui, and fails unless it draws a model and ends cleanly.

python -m scripts.try_demo PROGRAM
"""

import sys

from .pseudo_terminal import Session

if __name__ == "__main__":
    session = Session([sys.argv[1], "--demo"], columns=120, rows=30)
    screens = session.type("", quiet=2) + session.type("1", quiet=1)
    status = session.quit()
    if b"layers" not in screens or status not in (0, 130):
        sys.exit(f"The demo ended with status {status}, and drew:\n{screens[-2000:]!r}")
    print("The demo runs.")
