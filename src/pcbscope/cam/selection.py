"""Selects the file for each role on one side of a fabrication set."""

import operator
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np

from pcbscope.cam.drawing import ShapeKind
from pcbscope.cam.drill_spans import find_reached_sides
from pcbscope.cam.files import CamFile, is_container, read_files
from pcbscope.cam.gerber import parse_gerber
from pcbscope.cam.layers import Evidence, FilePath, Layer, LayerFiles, Side, WrongSideError, identify_layers
from pcbscope.core.errors import PcbscopeError

ROLES = ("copper", "mask", "legend", "outline", "drill")
MAX_OUTLINE_CANDIDATE_COUNT = 6
MIN_DRILL_FLASH_FRACTION = 0.5  # of the objects of a Gerber file that only its name marks as a drill file


_DRILL_SUFFIXES = (".drl", ".drd", ".xln", ".exc", ".ncd", ".tap", ".cnc", ".fdr", ".drill")


@dataclass
class Selection:
    """The files that describe one side."""

    files: list[CamFile]  # the whole set
    copper: CamFile
    is_copper_negative: bool
    side: Side | None
    mask: CamFile | None = None
    legends: list[CamFile] = field(default_factory=list)
    outlines: list[CamFile] = field(default_factory=list)  # files that declare themselves the outline
    outline_candidates: list[CamFile] = field(default_factory=list)  # drawings that may contain it, likeliest first
    assemblies: list[CamFile] = field(default_factory=list)  # contain the outline among overhanging parts
    may_infer_outline: bool = False
    drills: list[CamFile] = field(default_factory=list)
    confirmed_drills: list[CamFile] = field(default_factory=list)  # those that are stated to reach the side
    other_copper: list[CamFile] = field(default_factory=list)  # with the unidentified layers
    netlists: list[CamFile] = field(default_factory=list)
    is_netlist_named: bool = False
    notes: list[str] = field(default_factory=list)


def select_files(
    sources: Sequence[Path], side: Side | None, layer_files: LayerFiles, netlist: Path | None
) -> Selection:
    """Read `sources` (directories, zips or files) as one set, and select the files of `side`.

    `layer_files` maps a role to the files that replace the automatic choice, by name in the set or by path; None or
    "none" leaves the role empty. `netlist` replaces the set's IPC-D-356 files.
    """
    files = [file for source in sources for file in read_files(source)]
    overrides = {role: _resolve_override(role, names, files) for role, names in layer_files.items()}
    layers = identify_layers(files)
    overridden = [file for role, chosen in overrides.items() for file in chosen]
    candidates = {file: layer for file, layer in layers.items() if file not in overridden}

    is_file_list = not any(map(is_container, sources))
    is_single_layer = is_file_list and len(candidates) <= 1
    copper_sides = [layer.side for layer in candidates.values() if layer.role == "copper"]
    if is_file_list and not is_single_layer and len(copper_sides) == 1:
        side = side or copper_sides[0]
    if "copper" in overrides:
        copper = overrides["copper"][0]
        copper_layer = layers.get(copper) or identify_layers([copper]).get(copper, Layer("unknown"))
    else:
        copper = _check_single_layer(files, candidates, side) if is_single_layer else _select_copper(candidates, side)
        copper_layer = layers[copper]
    if copper_layer.role == "copper" and copper_layer.evidence > Evidence.SIDE_WORD:
        side = side or copper_layer.side
    foreign_files = _find_files_of_other_designs(files, layers, copper, side)
    files = [file for file in files if file not in foreign_files]
    candidates = {file: layer for file, layer in candidates.items() if file in files and file is not copper}
    selection = Selection(files, copper, copper_layer.is_negative and copper_layer.role == "copper", side)
    if foreign_files:
        selection.notes.append(
            f"taken for another design, and not used: {', '.join(file.name for file in foreign_files)}"
        )

    def get_files(role: str) -> list[CamFile]:
        if role in overrides:
            return overrides[role]
        matches = [file for file, layer in candidates.items() if layer.role == role and layer.side == side and side]
        return _select_best(matches, layers, role, side, copper)

    selection.mask = next(iter(get_files("mask")), None)
    selection.legends = get_files("legend")
    if "outline" in overrides:
        selection.outlines = overrides["outline"]
    else:
        _select_outlines(selection, candidates)
    selection.other_copper = [file for file, layer in candidates.items() if layer.role in ("copper", "unknown")]
    _select_drills(selection, candidates, overrides.get("drill"))
    selection.netlists = [file for file in (read_files(netlist) if netlist else files) if file.is_netlist]
    selection.is_netlist_named = netlist is not None
    if netlist and not selection.netlists:
        raise PcbscopeError(f"{netlist} is not an IPC-D-356 netlist")
    if unknown := [file.name for file, layer in candidates.items() if layer.role == "unknown"]:
        selection.notes.append(f"not identified, and not used: {', '.join(unknown)}")
    return selection


def _resolve_override(role: str, names: FilePath | Sequence[FilePath] | None, files: list[CamFile]) -> list[CamFile]:
    if role not in ROLES:
        raise PcbscopeError(f"the layer role {role!r} is not one of {', '.join(ROLES)}")
    chosen = []
    for name in map(str, [names] if isinstance(names, str | os.PathLike) else names or []):
        if name == "none":
            continue
        matches = [file for file in files if file.name == name] or [
            file for file in files if f"/{file.path}".endswith(f"/{Path(name).as_posix().lower()}")
        ]
        if len(matches) > 1:
            raise PcbscopeError(f"{name} matches several files: {', '.join(file.name for file in matches)}")
        if not matches:
            # A path to a member of the set must give that member, whose companion files apply to it.
            members = {(file.path.name, file.text): file for file in files}
            matches = [members.get((file.path.name, file.text), file) for file in read_files(Path(name))]
        if role == "drill" and is_container(Path(name)):
            layers = identify_layers(matches)
            matches = [file for file in matches if file not in layers or layers[file].role == "drill"]
        usable = [file for file in matches if file.is_gerber or (role == "drill" and file.is_excellon)]
        if not usable:
            raise PcbscopeError(f"{name} is not {'an Excellon or' if role == 'drill' else 'a'} Gerber file")
        chosen += usable
    if (role == "copper" and not chosen) or (role in ("copper", "mask") and len(chosen) > 1):
        raise PcbscopeError(f"the role {role} takes one file, not {len(chosen)}")
    return chosen


def _check_single_layer(files: list[CamFile], layers: dict[CamFile, Layer], side: Side | None) -> CamFile:
    """Return the only Gerber file, which is taken for copper unless it identifies itself as something else."""
    if not layers:
        kind = "a drill file" if any(file.is_excellon for file in files) else "not a Gerber file"
        raise PcbscopeError(f"it is {kind}, not a copper layer")
    [(file, layer)] = layers.items()
    advice = f"if that is wrong, give --layer copper={file.name}"
    # Without a side, a word such as "mask" may be part of the project's name.
    if layer.role not in ("copper", "unknown") and (layer.side or layer.evidence >= Evidence.EXTENSION):
        raise PcbscopeError(f"{file.name} is a {layer.role} layer, not a copper layer; {advice}")
    if side and layer.side not in (None, side) and layer.evidence >= Evidence.SIDE_ONLY:
        raise WrongSideError(f"{file.name} is the {layer.side} copper, not the {side} copper; {advice}")
    return file


def _select_copper(layers: dict[CamFile, Layer], side: Side | None) -> CamFile:
    if not layers:
        raise PcbscopeError("it contains no Gerber (RS-274X) file")
    if side is None:
        raise PcbscopeError("name the side to inspect, top or bottom")
    copper_layers = {file: layer for file, layer in layers.items() if layer.role == "copper"}
    unknown = [file for file, layer in layers.items() if layer.role == "unknown"]
    matches = [file for file, layer in copper_layers.items() if layer.side == side]
    unassigned = unknown + [file for file, layer in copper_layers.items() if layer.side is None]
    evidences = {layers[file].evidence for file in matches}
    if evidences == {Evidence.SIDE_ONLY, Evidence.SIDE_WORD}:  # such as top.gbr and top_panel.gbr
        raise _create_ambiguity_error("copper", side, matches)
    if len(unknown) == len(layers) == 1:
        return unknown[0]
    if evidences - {Evidence.SIDE_WORD} or (matches and not unassigned):
        return _select_best(matches, layers, "copper", side, None)[0]
    if copper_layers and not matches and not unassigned:
        names = ", ".join(file.name for file in copper_layers)
        raise WrongSideError(f"it has no {side} copper, only that of the other side ({names})")
    raise _create_ambiguity_error("copper", side, matches + unassigned or list(layers))


def _select_best(
    matches: list[CamFile], layers: dict[CamFile, Layer], role: str, side: Side | None, copper: CamFile | None
) -> list[CamFile]:
    """Return the best-identified one of `matches` as a list, which is empty if they are. Copies count as one."""
    matches = _filter_related_files(matches, copper) if copper else matches
    best_evidence = max((layers[file].evidence for file in matches), default=Evidence.NONE)
    best = list({file.text: file for file in reversed(matches) if layers[file].evidence == best_evidence}.values())
    if len(best) > 1:
        raise _create_ambiguity_error(role, side, best[::-1])
    return best


def _count_shared_words(first: CamFile, second: CamFile) -> int:
    """Return the number of leading words that the paths of two files share."""
    first_words, second_words = (re.split(r"[-_./ ]", str(file.path)) for file in (first, second))
    return len(list(takewhile(bool, map(operator.eq, first_words, second_words, strict=False))))


def _filter_related_files(files: list[CamFile], copper: CamFile) -> list[CamFile]:
    """Return those of `files` whose paths start most like that of `copper`."""
    best_count = max((_count_shared_words(file, copper) for file in files), default=0)
    return [file for file in files if _count_shared_words(file, copper) == best_count]


def _find_files_of_other_designs(
    files: list[CamFile], layers: dict[CamFile, Layer], copper: CamFile, side: Side | None
) -> list[CamFile]:
    """Return those of `files` whose paths start more like another copper layer of `side` than like `copper`."""
    rivals = [
        file
        for file, layer in layers.items()
        if layer[:2] == ("copper", side or "top") and layer.evidence >= Evidence.NAME and file.text != copper.text
    ]
    return [
        file
        for file in files
        if any(_count_shared_words(file, rival) > _count_shared_words(file, copper) for rival in rivals)
    ]


def _create_ambiguity_error(role: str, side: Side | None, candidates: list[CamFile]) -> PcbscopeError:
    names = ", ".join(file.name for file in candidates)
    return PcbscopeError(f"cannot tell which file is the {side} {role} ({names}); give --layer {role}=FILE")


def _select_outlines(selection: Selection, layers: dict[CamFile, Layer]) -> None:
    def list_files(role: str) -> list[CamFile]:
        return _filter_related_files([file for file, layer in layers.items() if layer.role == role], selection.copper)

    selection.may_infer_outline = True
    outlines = sorted(list_files("outline"), key=lambda file: -layers[file].evidence)
    # Altium's GKO is its keep-out layer, whose contours need not be routed.
    selection.outlines = [file for file in outlines if file.path.suffix != ".gko" or "Layer_Color" not in file.header][
        :1
    ]
    selection.assemblies = [file for file, layer in layers.items() if layer.role == "assembly"][:2]
    others = [file for file in outlines if file not in selection.outlines]
    drawings = sorted(list_files("drawing"), key=lambda file: len(file.text))
    selection.outline_candidates = [*others, *list_files("mechanical"), *drawings][:MAX_OUTLINE_CANDIDATE_COUNT]


def _select_drills(selection: Selection, layers: dict[CamFile, Layer], override: list[CamFile] | None) -> None:
    drills = _find_drills(selection, layers) if override is None else override
    reached_sides = find_reached_sides(drills, selection.files)
    for file in drills:
        if file not in reached_sides:
            selection.drills.append(file)
        elif (selection.side or "top") in reached_sides[file]:
            selection.drills.append(file)
            selection.confirmed_drills.append(file)
        else:
            selection.notes.append(f"{file.name} is not used: its holes do not reach the {selection.side or 'top'}")


def _find_drills(selection: Selection, layers: dict[CamFile, Layer]) -> list[CamFile]:
    drills = [file for file in selection.files if file.is_excellon]
    for file, layer in layers.items():
        if layer.role == "drill" and (layer.evidence == Evidence.CONTENT or _has_only_holes(file)):
            drills.append(file)
        elif layer.role == "drill":
            selection.notes.append(f"{file.name} is not used: it is a drill drawing, with symbols in place of holes")
    for file in selection.files:
        if file.path.suffix in _DRILL_SUFFIXES and not file.is_excellon and not file.is_gerber:
            if not drills or not file.text.strip():
                raise PcbscopeError(
                    f"the drill file {file.name} is empty or not in Excellon format; export it again, "
                    "or give --layer drill=FILE or --layer drill=none"
                )
            selection.notes.append(f"{file.name} is not used: it has no holes in Excellon format")
    return drills


def _has_only_holes(file: CamFile) -> bool:
    drawing = parse_gerber(file)
    is_round = np.isfinite(drawing.diameters)
    is_flash = drawing.kinds == ShapeKind.FLASH
    return bool((is_round | is_flash).all() and (is_round & is_flash).sum() >= MIN_DRILL_FLASH_FRACTION * len(drawing))
