"""Generates the atlas under `assets/atlas` from the libraries that are installed.

    python -m scripts.atlas PART [OPTIONS]
"""

import importlib
import logging
import os
import sys
import warnings

PARTS = ("transformers", "converter", "tokenizers")


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] not in PARTS:
        sys.exit(f"{__doc__}\nThe parts are {', '.join(PARTS)}.")
    # Some configs look their backbone up on the hub, and the atlas must not depend on what is there.
    os.environ["HF_HUB_OFFLINE"] = "1"
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    importlib.import_module(f"{__package__}.{arguments[0]}").main(arguments[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
