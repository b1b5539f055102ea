#!/usr/bin/env python3
"""Writes the C table of daemon/web/assets.h: embed.py OUT.c FILE..."""
import sys
from pathlib import Path

TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css",
         ".svg": "image/svg+xml"}


def source(files: list[Path]) -> str:
    lines = ['#include "daemon/web/assets.h"']
    for i, file in enumerate(files):
        numbers = ",".join(map(str, file.read_bytes()))
        lines.append(f"static const unsigned char file{i}[] = {{{numbers}}};")
    lines.append("const asset assets[] = {")
    for i, file in enumerate(files):
        kind = f"{TYPES[file.suffix]}; charset=utf-8"
        lines.append(f'    {{"/{file.name}", "{kind}", file{i}, sizeof file{i}}},')
    return "\n".join([*lines, "    {0}};", ""])


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(source([Path(name) for name in sys.argv[2:]]))
