"""One small design as Gerber text, and as captures that are drawn without any Gerber code."""

import cv2
import numpy as np

from pcbscope.imaging.morphology import create_disk_kernel

PIXELS_PER_MM = 30
LEFT_MM = 97  # of the captures' top left corner
TOP_MM = 65
TRACES = [(101 + 0.7 * (n * 5 % 7), 51 + 1.7 * n, 112 + 1.3 * (n * 3 % 8)) for n in range(7)]  # start x, y, end x
PADS = [(x, y) for start, y, end in TRACES for x in (start, end)]
OUTLINE = [(98.5, 49), (123.5, 49), (123.5, 63.5), (98.5, 63.5), (98.5, 49)]
LEGEND_LINE = [(107, 50), (107, 62.5)]  # across every trace
DRILL_TEXT = "M48\nMETRIC\nT1C0.600\n%\nG90\nG05\nT1\n" + "".join(f"X{x:.3f}Y{y:.3f}\n" for x, y in PADS) + "M30\n"


def format_gerber(function, paths=(), flashes=(), stroke_mm=0.5, flash_mm=1.3, net_names=False):
    def format_point(x, y):
        return f"X{round(x * 1e6)}Y{round(y * 1e6)}"

    lines = [f"%TF.FileFunction,{function}*%"] if function else []
    lines += ["%FSLAX46Y46*%", "%MOMM*%", f"%ADD10C,{stroke_mm}*%", f"%ADD11C,{flash_mm}*%", "G01*", "D10*"]
    for index, path in enumerate(paths):
        lines += [f"%TO.N,DATA{index}*%"] * net_names
        lines += [f"{format_point(*point)}D0{1 if step else 2}*" for step, point in enumerate(path)]
    lines += ["%TD*%"] * net_names
    return "\n".join([*lines, "D11*", *(f"{format_point(*point)}D03*" for point in flashes), "M02*", ""])


def format_copper(function="Copper,L1,Top"):
    return format_gerber(function, [[(start, y), (end, y)] for start, y, end in TRACES], PADS, net_names=True)


def write_finished_set(directory):
    directory.mkdir()
    for name, text in {
        "top.gbr": format_copper(),
        "mask.gbr": format_gerber("Soldermask,Top", flashes=PADS, flash_mm=1.4),
        "legend.gbr": format_gerber("Legend,Top", [LEGEND_LINE], stroke_mm=0.3),
        "outline.gbr": format_gerber("Profile,NP", [OUTLINE], stroke_mm=0.1),
        "holes.drl": DRILL_TEXT,
    }.items():
        (directory / name).write_text(text)
    return directory


def to_pixel(x, y):
    return round((x - LEFT_MM) * PIXELS_PER_MM), round((TOP_MM - y) * PIXELS_PER_MM)


def draw_copper(etch_px=0, undrilled=(), cut=None, bridge=None):
    mask = np.zeros((17 * PIXELS_PER_MM, 28 * PIXELS_PER_MM), np.uint8)
    for start, y, end in TRACES:
        cv2.line(mask, to_pixel(start, y), to_pixel(end, y), 255, 14)
    for pad in PADS:
        cv2.circle(mask, to_pixel(*pad), 19, 255, -1)
    if etch_px:
        mask = (cv2.dilate if etch_px > 0 else cv2.erode)(mask, create_disk_kernel(abs(etch_px)))
    for pad in set(PADS) - set(undrilled):
        cv2.circle(mask, to_pixel(*pad), 9, 0, -1)
    if cut:
        cv2.line(mask, to_pixel(cut[0], cut[1] - 0.4), to_pixel(cut[0], cut[1] + 0.4), 0, 5)
    if bridge:
        cv2.line(mask, to_pixel(*bridge), to_pixel(bridge[0], bridge[1] + 1.7), 255, 5)
    return mask


def draw_photo(copper, is_finished, order_number=None, seed=0):
    """A green masked board or a bare one, on a gray table, under uneven light."""
    photo = np.full((*copper.shape, 3), 120, np.uint8)
    cv2.rectangle(
        photo, to_pixel(*OUTLINE[0]), to_pixel(*OUTLINE[2]), (12, 70, 30) if is_finished else (95, 90, 40), -1
    )
    photo[copper > 0] = (25, 120, 55) if is_finished else (215, 140, 95)
    for pad in PADS:
        opening = cv2.circle(np.zeros_like(copper), to_pixel(*pad), 21, 255, -1)
        if is_finished:
            photo[opening & copper > 0] = (205, 175, 105)
        photo[cv2.circle(np.zeros_like(copper), to_pixel(*pad), 9, 255, -1) & ~copper > 0] = 30
    if is_finished:
        cv2.line(photo, *(to_pixel(*point) for point in LEGEND_LINE), (235, 235, 230), 8)
    if order_number:
        cv2.putText(photo, order_number, to_pixel(108.5, 54.6), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (235, 235, 230), 4)
    gain = np.linspace(0.8, 1.05, copper.shape[1])[:, None]
    noise = np.random.default_rng(seed).normal(0, 2, (*copper.shape, 1))
    return (cv2.GaussianBlur(photo, (0, 0), 0.8) * gain + noise).clip(0, 255).astype(np.uint8)
