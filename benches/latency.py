"""Times the explorer from a key press to the end of its frame, in a pseudo-terminal.

    latency.py BINARY MODEL [--first KEYS] [--keys KEYS] [--rounds N]

`--first` is typed once, such as `t` to start a scan. Each of `--keys` must change the screen.
"""

import argparse
import codecs
import os
import pty
import select
import signal
import termios
import time
from statistics import median

# Every frame ends by showing or hiding the cursor.
FRAME_END = b"\x1b[?25"


def drain(terminal: int, quiet: float) -> None:
    deadline = time.perf_counter() + 1
    while time.perf_counter() < deadline and select.select([terminal], [], [], quiet)[0]:
        os.read(terminal, 1 << 16)


def press(terminal: int, key: str) -> float:
    drain(terminal, 0.01)
    start, output = time.perf_counter(), b""
    os.write(terminal, key.encode())
    while FRAME_END not in output:
        output += os.read(terminal, 1 << 16)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("command", nargs=2)
    parser.add_argument("--first", default="")
    parser.add_argument("--keys", default="jjjjjjkkkkkk")
    parser.add_argument("--rounds", type=int, default=25)
    given = parser.parse_args()
    child, terminal = pty.fork()
    if child == 0:
        termios.tcsetwinsize(0, (40, 140))
        os.execv(given.command[0], given.command)
    drain(terminal, 0.5)
    os.write(terminal, given.first.encode())
    keys = codecs.decode(given.keys, "unicode_escape") * given.rounds
    times = sorted(press(terminal, key) * 1000 for key in keys)
    os.kill(child, signal.SIGTERM)
    worst = times[len(times) * 99 // 100]
    print(f"{len(times)} keys: median {median(times):.1f} ms, 99th percentile {worst:.1f} ms")


if __name__ == "__main__":
    main()
