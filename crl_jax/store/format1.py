"""From format 1 to format 2. Both are frozen, so this takes no name or number from other code."""

import re
from typing import Any

from flax import traverse_util

Record = dict[str, Any]

# Format 1 did not store these. They are the values of the code that wrote it.
_CLIP = 30.0
_CONSTANTS = {
    "input_gain": 0.03,
    "leak": 0.2,
    "stride": 2,
    "blurs": [0.025, 0.07],
    "linear_gain": 4.0,
    "square_gain": 0.5,
    "lowest_score": -30.0,
    "frame": 6.0,
    "amount_unit": 16.0,
}
# Applied in turn to Flax's path of a weight.
_RENAMINGS = (
    ("^basis$", "projection"),
    ("/(params|body|mechanisms)(?=/)", ""),
    (r"Conv_(\d)", lambda found: f"convolution_{int(found[1]) + 1}"),
    (r"(?<=decoder/)Dense_(\d)", lambda found: f"hidden_{int(found[1]) + 1}"),
    ("Dense_0", "hidden"),
    ("/out/", "/output/"),
    ("/skip$", "/linear"),
    ("/weights$", "/edges"),
    ("/kernel$", "/weight"),
)


def _weight_name(path: str, custom: bool) -> str:
    if custom and re.match("encoder/[^/]+/body/", path):
        return f"own/{path}"
    for pattern, replacement in _RENAMINGS:
        path = re.sub(pattern, replacement, path)
    return path


def _observation(scaler: Record) -> Record:
    if "background" in scaler:
        return {
            "kind": "images",
            "shape": scaler["raw_shape"],
            "background": scaler["background"],
            "scale": scaler["scale"],
            "range": [scaler["low"], scaler["high"]],
        }
    kind = {None: "continuous", "log": "log", "counts": "log_counts"}[scaler["normalize"]]
    return {
        "kind": kind,
        **{name: scaler[name] for name in ("mean", "scale", "kept")},
        "source": scaler["origin"],
        "components": scaler["basis"],
        "clip": _CLIP,
        **({"depth": scaler["depth"]} if kind == "log_counts" else {}),
    }


def _latents(structure: Record) -> Record:
    mechanisms = structure["mechanisms"]
    graph = {name: structure[name] for name in ("scores", "thresholds", "order", "identified")}
    return {
        "kind": "linear",
        "targets": structure["targets"],
        "coordinates": {name: structure[name] for name in ("origin", "unmixing", "loadings")},
        "crosstalk": structure["crosstalk"],
        "graph": {"weights": structure["adjacency"], **graph},
        "control": {"noise": mechanisms["noise"], "offset": mechanisms["offset"]},
        "intervened": {"noise": mechanisms["new_noise"], "offset": mechanisms["new_offset"]},
    }


def _arguments(old: Record) -> Record:
    """Format 1 has the arguments at the time of saving. Correct those that the model shows."""
    arguments = {name: value for name, value in old["options"].items() if name != "method"}
    if arguments["encoder"] != "auto" or old["architecture"]["encoder"] not in ("mlp", "keypoint"):
        arguments["encoder"] = old["architecture"]["encoder"]
    if arguments["control"] is not None or old["labels"][0] != 0:
        arguments["control"] = old["labels"][0]
    return arguments | {
        "normalize": old["scaler"].get("normalize"),
        "intervention": old["diagnostics"]["intervention"],
        "mechanisms": "auto",
    }


def migrate(old: Record) -> Record:
    sizes, weights = old["architecture"], traverse_util.flatten_dict(old["params"], sep="/")
    custom = sizes["encoder"] == "custom"
    return {
        "method": {"name": sizes["method"], "own": False},
        "arguments": _arguments(old),
        "environments": old["labels"],
        "features": old["features"],
        "latents": _latents(old["structure"]),
        "network": {
            "encoder": sizes["encoder"],
            "dimensions": sizes["latents"],
            "hidden": sizes["hidden"],
            "decoder_hidden": sizes["decoder_hidden"],
            "constants": _CONSTANTS,
            "reach": None,
            "weights": {_weight_name(path, custom): value for path, value in weights.items()},
        },
        "observation": _observation(old["scaler"]),
        "edge_stability": old["stability"],
        "diagnostics": old["diagnostics"],
        "history": old["history"],
    }
