"""Draws the pictures of the README and the manual, and the animated tour, from the built-in demo.

    python -m scripts.make_pictures PROGRAM

It needs pyte, Pillow and the DejaVu fonts.
"""

import sys
from functools import cache
from pathlib import Path
from typing import Any

import pyte
from PIL import Image, ImageColor, ImageDraw, ImageFont

from .pseudo_terminal import Session

OUT = Path(__file__).resolve().parents[1] / "docs" / "images"
COLUMNS, ROWS = 140, 32
CELL_WIDTH, CELL_HEIGHT = 9, 18
BACKGROUND, FOREGROUND = "#15171c", "#d6d8dc"
ANSI_COLOURS = {
    "black": "#22252b",
    "red": "#e06c75",
    "green": "#8fc678",
    "brown": "#e0bb72",
    "blue": "#66aaf0",
    "magenta": "#c27ddb",
    "cyan": "#58b8c4",
    "white": FOREGROUND,
    "brightblack": "#737882",
}
DOWN, ESCAPE, CLEAR = "\x1b[B", "\x1b", "\x15"

# The tour: each step has the keys that lead to it, and the name of its picture if it has one.
STEPS: list[tuple[list[str], str | None]] = [
    (["}"], "explorer"),
    (["]"], "values"),
    (["{", DOWN * 5, "]"], "heatmap"),
    (["}}}", "g"], "filters"),
    (["{", "2"], "model"),
    (["H"], "heads"),
    (["{", "3", DOWN * 25], "metadata"),
    (["5"], "compare"),
    (["m"], None),
    (["7", CLEAR, "The same text is split by two models, side by side, as you type."], "tokens"),
    ([ESCAPE, "6"], "series"),
    (["lll", "t", "4"], "check"),
]


@cache
def font(is_bold: bool) -> Any:
    return ImageFont.truetype("DejaVuSansMono-Bold.ttf" if is_bold else "DejaVuSansMono.ttf", 15)


def colour_of(name: str, default: str) -> Any:
    """pyte gives `default`, a name, or six hexadecimal digits."""
    named = ANSI_COLOURS.get(name) or ANSI_COLOURS.get(name.removeprefix("bright"))
    return ImageColor.getrgb(default if name == "default" else named or f"#{name}")


def filled_part(character: str) -> tuple[int, int, int, int] | None:
    """The pixels of its cell that a block character fills. A font would leave gaps between the cells."""
    if eighths := "▁▂▃▄▅▆▇█".find(character) + 1:
        return 0, CELL_HEIGHT - round(CELL_HEIGHT * eighths / 8), CELL_WIDTH, CELL_HEIGHT
    if eighths := "▏▎▍▌▋▊▉".find(character) + 1:
        return 0, 0, round(CELL_WIDTH * eighths / 8), CELL_HEIGHT
    return (0, 0, CELL_WIDTH, CELL_HEIGHT // 2) if character == "▀" else None


@cache
def tile(cell: Any) -> Image.Image:
    colours = [colour_of(cell.fg, FOREGROUND), colour_of(cell.bg, BACKGROUND)]
    ink, paper = reversed(colours) if cell.reverse else colours
    image = Image.new("RGB", (CELL_WIDTH, CELL_HEIGHT), paper)
    if box := filled_part(cell.data or " "):
        image.paste(ink, box)
    else:
        ImageDraw.Draw(image).text((0, 0), cell.data, ink, font(cell.bold))
    return image


def picture_of(screen: Any) -> Image.Image:
    picture = Image.new("RGB", (COLUMNS * CELL_WIDTH, ROWS * CELL_HEIGHT))
    for row in range(ROWS):
        for column in range(COLUMNS):
            picture.paste(tile(screen.buffer[row][column]), (column * CELL_WIDTH, row * CELL_HEIGHT))
    return picture.quantize(255)


def main(program: str) -> None:
    screen = pyte.Screen(COLUMNS, ROWS)
    stream = pyte.ByteStream(screen)
    session = Session([program, "--demo"], COLUMNS, ROWS)
    stream.feed(session.type("", quiet=1))
    frames = []
    for keys, name in STEPS:
        for key in keys:
            stream.feed(session.type(key))
        frames.append(picture_of(screen))
        if name:
            frames[-1].save(OUT / f"{name}.png", optimize=True)
    session.quit()
    frames[0].save(OUT / "tour.gif", save_all=True, append_images=frames[1:], duration=2200, loop=0, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
