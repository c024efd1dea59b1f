"""What the page's pictures share. None holds a user's text, which only the template writes."""

import base64
import io

import numpy as np
from PIL import Image

UP, DOWN = "#b2182b", "#2166ac"


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def svg_url(width: float, height: float, parts: list[str]) -> str:
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" preserveAspectRatio="none" '
        'font-family="system-ui, sans-serif" font-size="12">'
    )
    return data_url("".join([head, *parts, "</svg>"]).encode(), "svg+xml")


def png_url(pixels: np.ndarray) -> str:
    """Embed bytes of the shape (height, width) or (height, width, 3)."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return data_url(buffer.getvalue(), "png")
