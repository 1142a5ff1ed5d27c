"""Runs the explorer in a pseudo-terminal."""

import contextlib
import os
import pty
import select
import termios


class Session:
    def __init__(self, command: list[str], columns: int, rows: int) -> None:
        self.process, self.terminal = pty.fork()
        if self.process == 0:
            termios.tcsetwinsize(0, (rows, columns))
            os.execvpe(command[0], command, os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"})

    def type(self, keys: str, quiet: float = 0.4) -> bytes:
        """Returns what the program writes until it has been silent for `quiet` seconds."""
        os.write(self.terminal, keys.encode())
        output = b""
        # Reading fails once the program has ended.
        with contextlib.suppress(OSError):
            while select.select([self.terminal], [], [], quiet)[0]:
                output += os.read(self.terminal, 1 << 16)
        return output

    def quit(self) -> int:
        """Returns the program's exit status."""
        self.type("\x03")
        return os.waitstatus_to_exitcode(os.waitpid(self.process, 0)[1])
