"""Registers real photos of good boards to their own Gerbers, and to those of another design.

    python benchmarks/real_registration.py DATA

DATA holds `real`. The other design of each photo is the one `WRONG_DESIGN_OFFSET` rows further down in `PHOTOS`.
"""

import argparse
from pathlib import Path

from pcbscope import Reference
from pcbscope.imaging.io import BoardImage
from pcbscope.registration.locator import RegistrationError, locate_boards

_SIDE_PHOTOS = {
    "attiny-handheld": ("PCB.jpg", "PCB_Back.jpg"),
    "door-sensor": ("PCB_Front.jpg", "PCB_Back.jpg"),
    **dict.fromkeys(("gb-cart-shield", "gridmonitor", "mcumeter", "sipm-array"), ("pcb_front.jpg", "pcb_back.jpg")),
}
# The photo, its fabrication files and its side.
PHOTOS = [
    *(
        (f"{design}/{name}", f"{design}/design", side)
        for design, names in _SIDE_PHOTOS.items()
        for name, side in zip(names, ("top", "bottom"), strict=True)
    ),
    ("stoerbert/pcb_etched.jpg", "stoerbert/derived-F_Cu.gbr", None),
]
WRONG_DESIGN_OFFSET = 5


def register_photo(path: Path, reference: Reference) -> tuple[bool, float]:
    """Return whether the photo is accepted, and the correlation of the best placement."""
    try:
        return True, locate_boards(BoardImage(path), reference).instances[0].correlation
    except RegistrationError as error:
        return False, error.best.correlation if error.best else 0.0


def measure_registration(real_directory: Path) -> dict[str, float]:
    """Return how many photos register to their own design and are refused against another, and the margin between."""
    own = []
    wrong = []
    for index, (photo, source, side) in enumerate(PHOTOS):
        reference = Reference(real_directory / source, side=side)
        own.append(register_photo(real_directory / photo, reference))
        wrong.append(register_photo(real_directory / PHOTOS[index - WRONG_DESIGN_OFFSET][0], reference))
    return {
        "photos": len(PHOTOS),
        "registered to their own design": sum(is_accepted for is_accepted, _ in own),
        "refused against another design": sum(not is_accepted for is_accepted, _ in wrong),
        "lowest correlation with their own design": round(min(correlation for _, correlation in own), 2),
        "highest correlation with another design": round(max(correlation for _, correlation in wrong), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    for name, value in measure_registration(parser.parse_args().data / "real").items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    main()
