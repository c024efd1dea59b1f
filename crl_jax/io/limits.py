"""How large an input file may be."""

from pathlib import Path

MAX_FILE_BYTES = 16 << 30
MAX_CELLS = 1_000_000_000


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} holds {size / 2**30:.0f} GiB, past the limit of 16 GiB.")


def check_cells(path: Path, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{path} is past the limit of {MAX_CELLS:,} cells. Subsample it, or pass a memory map "
            "from Python."
        )
