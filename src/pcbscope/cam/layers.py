"""Identifies the role and side of each Gerber file: by X2 attribute, job file, header comment, extension or name."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from pcbscope.cam.files import HEADER_LENGTH, CamFile, is_container
from pcbscope.core.errors import PcbscopeError

Side = Literal["top", "bottom"]
FilePath = str | os.PathLike[str]
LayerFiles = Mapping[str, FilePath | Sequence[FilePath] | None]


class WrongSideError(PcbscopeError):
    """The files hold the copper of the opposite side only."""


class Evidence(IntEnum):
    """What identified a layer. Where files compete for a role, the highest wins."""

    NONE = 0
    SIDE_WORD = 1  # a side among unknown words, such as glue_top
    LAYER_NUMBER = 2
    SIDE_ONLY = 3  # nothing but a side, such as top.gbr
    NAME = 4
    EXTENSION = 5
    CONTENT = 6


class Layer(NamedTuple):
    """`role` is copper, mask, legend, paste, outline, mechanical, drawing, assembly, drill, other or unknown."""

    role: str
    side: Side | None = None
    evidence: Evidence = Evidence.NAME
    number: int | None = None  # the position of a copper layer in the stack, from 1 at the top
    is_negative: bool = False


_EXTENSIONS: dict[tuple[str, Side | None], str] = {
    ("copper", "top"): "gtl cmp top tl",
    ("copper", "bottom"): "gbl sol sld bot bl",
    ("mask", "top"): "gts stc tsm smt ts",
    ("mask", "bottom"): "gbs sts bsm smb bs",
    ("legend", "top"): "gto plc tsk sst to",
    ("legend", "bottom"): "gbo pls bsk ssb bo",
    ("paste", "top"): "gtp crc tsp spt tp",
    ("paste", "bottom"): "gbp crs bsp spb bp",
    ("outline", None): "gko dim oln ko",
    ("mechanical", None): r"gm\d* gml mil",
    ("drawing", None): r"gd\d+ gg\d+ gdd gdl drd fab",
    ("assembly", None): "ast asb gta gba",
    ("other", None): "gpt gpb",
    ("copper", None): r"g\d+ gp\d+ gl\d+ g\d+l in\d+ ly\d+",
}
# The first pattern that matches decides, so that "top paste mask" is paste and "top copper resist" is a mask.
_ROLE_WORDS = {
    "paste": r"paste|sold p|cream|stencil|metal mask|smd mask|sp[cs]|smd \d{6}",
    "assembly": r"ass(embl)?y|[fb] fab|ad[tb]",
    "drawing": r"fab|fabrication|drawing|guide|doc|document|drill (legend|symbol|chart|table)|dd \d{6}",
    "other": r"map|dwgs|glue|adhes(ive)?|courtyard|crt ?yd|keep ?(out|in)|user|cmts|comments?|eco|v ?(score|cut)|margin"
    r"|master|peel\w*|carbon|coat\w*|notes?|test ?points?|place(ment)?|plug\w*|fill\w*|tent\w*",
    "legend": r"silk|legend|overlay|symbol|posi|[tb]?slk|ss[cstb]?",
    "mask": r"mask|resist|stop|sm[cstb]?|(top|bottom) solder",
    "outline": r"outl+ine|edges?|profile|contour|border|boundary|dimension|board shape",
    "mechanical": r"mech(anical)?|mill(ing)?|rout(e|ing)?",
    "drill": r"drills?|drl|n?pth|holes",
    "copper": r"copper|cu|etch|conductive|conductor|signal|inner|in \d+|mid|plane|group \d+",
}
_SIDE_WORDS: dict[Side, str] = {
    "top": r"top|front|primary|prm|component|comp|cmp|f (?=cu|mask|silk|paste)|(resist|symbol|mask) a|tslk|s[msp][ct]",
    "bottom": r"bottom|bot|btm|cop|back|secondary|sec|b (?=cu|mask|silk|paste)|(resist|symbol|mask) b|bslk|s[msp][sb]"
    r"|solder side|^solder(?= \w+$)",
}
_JOINED_WORDS = re.compile(
    r"(mask|silk|paste|copper|layer|solder|cream|component|outline|resist|assembly|drill|^stop|^posi)"
)
_NEUTRAL_WORDS = r"layer|lyr|l|art|side|gerber|gbr|ger|pho|grb|gdo|fph|gbx|\d+"
_LAYER_NUMBER = re.compile(r"\b(?:l|lyr|layer|art|conductive|copper|cu) (\d{1,3})\b")
_X2_ROLES = {
    "copper": "copper",
    "soldermask": "mask",
    "legend": "legend",
    "paste": "paste",
    "profile": "outline",
    "plated": "drill",
    "nonplated": "drill",
    "mixedplating": "drill",
}


def is_fabrication(path: Path) -> bool:
    """Return whether `path` is a directory, a zip, a Gerber file or a drill file."""
    if is_container(path):
        return True
    with path.open("rb") as stream:
        file = CamFile.from_bytes(path.name, stream.read(HEADER_LENGTH))
    return file.is_gerber or file.is_excellon


def read_file_function(file: CamFile) -> list[str]:
    """Return the fields of the X2 attribute FileFunction in lower case, such as copper, l1, top; or none."""
    match = re.search(r"TF\.FileFunction,([^*\n]*)", file.header)
    return [field.strip() for field in match[1].lower().split(",")] if match else []


def split_words(name: str) -> str:
    """Return `name` as lower-case words and numbers separated by spaces, so that TopSilk2 gives "top silk 2"."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)
    return " ".join(part for word in words for part in _JOINED_WORDS.split(word.lower()) if part)


def identify_layers(files: Sequence[CamFile]) -> dict[CamFile, Layer]:
    """Return what each Gerber file among `files` is."""
    gerbers = [file for file in files if file.is_gerber]
    job_layers = {path: layer for file in files for path, layer in _read_job_file(file).items()}
    layers = {}
    for file in gerbers:
        sibling_names = [PurePosixPath(other.name).name for other in gerbers if other.path.parent == file.path.parent]
        name = _remove_project_name(PurePosixPath(file.name).name, sibling_names)
        name_layer = _identify_by_name(name)
        if name.startswith("Copper.") and any("Component." in other for other in sibling_names):
            name_layer = Layer("copper", "bottom")  # early KiCad
        layer = (
            _identify_by_function(read_file_function(file), name_layer)
            or job_layers.get(file.path)
            or _identify_by_comments(file.header)
            or (name_layer if name_layer.role != "unknown" else _identify_by_title(file.header))
        )
        # Altium's planes, GP1 and so on, are negative without saying so.
        is_negative = re.search(r"TF\.FilePolarity,Negative|G04 Mode: +Negative", file.header) or (
            re.fullmatch(r"\.gp\d+", file.path.suffix) and "TF.FilePolarity" not in file.header
        )
        is_prose = layer.role == "unknown" and not re.match(r"[\s*\ufffd]*+(%|[GDMNXY]\d)", file.header)
        if not is_prose:  # a report may quote Gerber commands
            layers[file] = layer._replace(is_negative=layer.is_negative or bool(is_negative))
    return _assign_sides_by_number(layers)


def _identify_by_function(function: list[str], name_layer: Layer) -> Layer | None:
    if not any(function) or (function[0] == "other" and name_layer.role in ("mask", "legend")):
        return None
    role = _X2_ROLES.get(function[0])
    if role is None:  # KiCad calls an outline on a user layer "Other"
        return Layer("mechanical" if name_layer.role in ("outline", "mechanical") else "other", None, Evidence.CONTENT)
    side: Side | None = "top" if "top" in function else "bottom" if {"bot", "bottom"} & set(function) else None
    return Layer(role, side, Evidence.CONTENT)


def _read_job_file(file: CamFile) -> dict[PurePosixPath, Layer]:
    if file.path.suffix != ".gbrjob" or "FilesAttributes" not in file.text:
        return {}
    layers = {}
    try:
        for entry in json.loads(file.text)["FilesAttributes"]:
            function = entry["FileFunction"].lower().replace("solderpaste", "paste").split(",")
            if layer := _identify_by_function(function, Layer("unknown")):
                path = file.path.parent / entry["Path"].lower().replace("\\", "/")
                layers[path] = layer._replace(is_negative=entry.get("FilePolarity") == "Negative")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise PcbscopeError(f"the job file {file.name} is malformed: {error}") from error
    return layers


def _identify_by_comments(header: str) -> Layer | None:
    if order := re.search(r"Layer_Physical_Order=(\d{1,3})", header):  # Altium
        return Layer("copper", None, Evidence.CONTENT, int(order[1]))
    if group := re.search(r"G04 contains layers (component|solder) ", header):  # gEDA
        return Layer("copper", "top" if group[1] == "component" else "bottom", Evidence.CONTENT)
    if title := re.search(r"G04 Title: [^*]{0,200}, (solder mask|silkscreen),? (component|solder) side", header):
        role = "legend" if title[1] == "silkscreen" else "mask"
        return Layer(role, "top" if title[2] == "component" else "bottom", Evidence.CONTENT)
    # Allegro lists the classes and subclasses that a film shows.
    subclasses = set(re.findall(r"G04 Layer: +([A-Z ]+/[^*]*)\*", header))
    if any(subclass.startswith(("MANUFACTURING/NC", "PACKAGE GEOMETRY/ASSEMBLY")) for subclass in subclasses):
        return None
    for role, pattern in (("copper", "ETCH/(.*)"), ("mask", "PIN/SOLDERMASK_(.*)"), ("legend", ".*/SILKSCREEN_(.*)")):
        names = {match[1] for subclass in subclasses if (match := re.fullmatch(pattern, subclass))}
        if len(names) == 1:
            sides: dict[str, Side] = {"TOP": "top", "BOTTOM": "bottom"}
            side = sides.get(names.pop())
            return Layer(role, side, Evidence.CONTENT) if side else None
    return None


def _identify_by_title(header: str) -> Layer:
    """Read the layer's name from the file itself, for a file that has been renamed."""
    for title in re.findall(r"(?:%[IL]N|G04 Layer ?:) ?([^*\n]{1,80})\*", header)[:2]:
        layer = _identify_by_name(title)
        if (layer.side or layer.role == "outline") and layer.evidence >= Evidence.SIDE_ONLY:
            return layer
    return Layer("unknown", None, Evidence.NONE)


def _remove_project_name(name: str, sibling_names: Sequence[str]) -> str:
    """Return `name` without the prefix that most of `sibling_names` share, which may hold words such as "top"."""
    if len(sibling_names) == 1:
        return name
    lengths = sorted(len(os.path.commonprefix([name, other])) for other in sibling_names)  # noqa: RUF071
    prefix = re.sub(r"(?<![^-_. ])[^-_. ]*+$", "", name[: lengths[(len(lengths) - 1) // 2]])
    return name.removeprefix(_remove_layer_words(prefix, tuple(sibling_names)))


@lru_cache(maxsize=16)
def _remove_layer_words(prefix: str, names: tuple[str, ...]) -> str:
    """The shared `prefix` may end in part of the layers' `names`, as with paste_top and paste_bottom."""
    remainders = [split_words(name.removeprefix(prefix)) for name in names if name.startswith(prefix)]
    has_roles = any(map(_find_role, remainders))
    has_sides = 2 * sum(bool(_find_side(words)) for words in remainders) >= len(remainders)
    prefix_words = re.findall(r"[^-_. ]*+[-_. ]", prefix)
    while prefix_words:
        word = split_words(prefix_words[-1])
        if (has_roles or not _find_role(word)) and (has_sides or not (word in ("f", "b") or _find_side(word))):
            break
        prefix_words.pop()
    return "".join(prefix_words)


def _identify_by_name(name: str) -> Layer:
    extension = name.lower().rpartition(".")[2]
    for (extension_role, side), patterns in _EXTENSIONS.items():
        if re.fullmatch(patterns.replace(" ", "|"), extension):
            if extension_role == "mechanical" and _find_role(split_words(name)) == "outline":
                return Layer("outline", None, Evidence.EXTENSION)
            return Layer(extension_role, side, Evidence.EXTENSION)
    if kicad := re.search(r"(?:^|[-_. ])([FB][._](?:Cu|Mask|Silks|Silkscreen|Paste))\.\w+$", name, re.IGNORECASE):
        name = kicad[1]
    words = split_words(name)
    role = _find_role(words)
    side = _find_side(words)
    if role == "mask" and (pads_layer := re.search(r"\bsm (\d{3})\d{3}\b", words)):  # PADS: the copper layer's number
        side = "top" if int(pads_layer[1]) == 1 else "bottom"
    number = int(match[1]) if (match := _LAYER_NUMBER.search(words)) and not re.search(r"\bin(ner)?\b", words) else None
    if role not in ("copper", None):
        return Layer(role, side)
    if side:
        is_plain = not re.sub(rf"\b({_SIDE_WORDS[side]}|{_NEUTRAL_WORDS})\b", "", words).strip()
        evidence = Evidence.NAME if role or number else Evidence.SIDE_ONLY if is_plain else Evidence.SIDE_WORD
        return Layer("copper", side, evidence, number)
    if role or number is not None:
        return Layer("copper", None, Evidence.LAYER_NUMBER, number)
    return Layer("unknown", None, Evidence.NONE)


def _find_side(words: str) -> Side | None:
    sides = [side for side, pattern in _SIDE_WORDS.items() if re.search(rf"\b({pattern})\b", words)]
    return sides[0] if len(sides) == 1 else None


def _find_role(words: str) -> str | None:
    return next((role for role, pattern in _ROLE_WORDS.items() if re.search(rf"\b({pattern})\b", words)), None)


def _assign_sides_by_number(layers: dict[CamFile, Layer]) -> dict[CamFile, Layer]:
    """The first numbered copper layer is the top. The last is the bottom, unless layers may be missing after it."""
    numbers = {layer.number for layer in layers.values() if layer.number is not None}
    if 0 in numbers:  # then layer 1 may be an inner layer, or the bottom
        return layers
    has_named_top = any(layer[:2] == ("copper", "top") and layer.number is None for layer in layers.values())
    for file, layer in layers.items():
        if layer.side or layer.number is None:
            continue
        is_stated = layer.evidence == Evidence.CONTENT
        if (
            is_stated
            and (named := _identify_by_name(file.path.name)).role == "copper"
            and named.evidence >= Evidence.NAME
        ):
            layers[file] = layer._replace(side=named.side)  # the extension tells an inner layer from the last one
        elif layer.number == 1:
            layers[file] = layer._replace(side="top")
        elif layer.number == max(numbers) and 1 in numbers and layer.number % 2 == 0 and not has_named_top:
            layers[file] = layer._replace(side="bottom")
    return layers
