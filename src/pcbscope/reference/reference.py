"""A defect-free board, from an image, from fabrication files or from a prepared file."""

import copy
import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from pcbscope.cam.artwork import DEFAULT_DPI, Artwork
from pcbscope.cam.layers import FilePath, LayerFiles, Side, WrongSideError, is_fabrication
from pcbscope.core.cache import BoundedCache
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.filesystem import write_atomically
from pcbscope.core.types import ImageArray, Mask, Modality
from pcbscope.imaging.io import SUFFIXES, BoardImage, ImageSource
from pcbscope.inference.scale_selection import check_dpi
from pcbscope.reference.good_capture import MAX_CAPTURE_COUNT, GoodCapture
from pcbscope.reference.ignore_zones import IgnoreZones, create_ignore_mask
from pcbscope.reference.preview import encode_preview
from pcbscope.reference.storage import StoredReference, is_prepared, read_reference, write_reference
from pcbscope.rules.limits import Limits

MAX_CACHE_ENTRIES = 16


class Reference:
    """A defect-free board of the same design. Prepare it once and reuse it; threads may share it.

    `source` is an image file or an RGB array; a fabrication directory or zip, or a list of its files; a single Gerber
    copper layer; or a file that `save` wrote. Further images in a list are good boards; see `with_capture`.
    `name` replaces its path in results and messages.

    For fabrication files, `side` is the side that is inspected. `layers` maps a role (copper, mask, legend, outline or
    drill) to the file or files that replace the automatic choice, or to None; `drill` is short for the drill role.
    `drill_format` is the Excellon number format, such as "inch,2.4,TZ". `netlist` is an IPC-D-356 file.

    `mirror` flips an image from left to right. `dpi` is an image's resolution, or that at which Gerbers are rendered.
    `ignore` is a mask of the size of `pixels()`, white where nothing is inspected, or a list of boxes on it.
    `limits` is a `Limits` or a TOML file.
    """

    def __init__(
        self,
        source: ImageSource | Sequence[ImageSource],
        *,
        side: Side | None = None,
        layers: LayerFiles | None = None,
        drill: FilePath | None = None,
        drill_format: str | None = None,
        netlist: FilePath | None = None,
        mirror: bool = False,
        ignore: IgnoreZones | None = None,
        limits: Limits | FilePath | None = None,
        dpi: float | None = None,
        name: str | None = None,
    ):
        check_dpi(dpi)
        if side not in (None, "top", "bottom"):
            raise PcbscopeError(f"the side must be top or bottom, not {side!r}")
        sources: list[ImageSource] = [source] if isinstance(source, str | os.PathLike | np.ndarray) else list(source)
        if not sources:
            raise PcbscopeError("the list of reference files is empty")
        sources, capture_sources = _split_sources(sources)
        self.name = name or BoardImage.get_source_name(sources[0])
        self.dpi = dpi
        self.limits = Limits()
        self.artwork: Artwork | None = None
        self.ignored: Mask | None = None
        self.captures: tuple[GoodCapture, ...] = ()
        paths = [Path(source) for source in sources if not isinstance(source, np.ndarray)]
        try:
            if len(paths) > 1 or (paths and not is_prepared(paths[0]) and is_fabrication(paths[0])):
                self.image = self._render_gerbers(paths, side, _merge_drill(layers or {}, drill), drill_format, netlist)
            elif side or layers or drill or drill_format or netlist:
                raise PcbscopeError("a side, layers, drill files and a netlist go only with Gerbers")
            else:
                self.image = self._load_image(sources[0])
            if mirror:
                self._mirror_image()
            self.modality = Modality.SCAN if self.artwork else self.image.modality
        except PcbscopeError as error:
            error_type = WrongSideError if isinstance(error, WrongSideError) else PcbscopeError
            raise error_type(f"the reference {self.name}: {error}") from error
        except OSError as error:
            file = "the file" if error.filename is None or Path(error.filename) in paths[:1] else error.filename
            raise PcbscopeError(f"the reference {self.name}: cannot read {file}: {error.strerror}") from error
        self.width = self.image.width
        self.height = self.image.height
        if limits is not None:
            self.limits = limits if isinstance(limits, Limits) else Limits.read(limits)
        if ignore is not None:
            self.ignored = create_ignore_mask(ignore, self.width, self.height)
        self._cache = BoundedCache(MAX_CACHE_ENTRIES)
        for capture_source in capture_sources:
            self._add_capture(capture_source, None)

    def with_capture(self, image: ImageSource, name: str | None = None) -> Self:
        """Return a copy that also tolerates the glints, dust and exposure of the good board in `image`.

        It never tolerates an open, a short, a hole defect or anything else that fails a board. Raises `PcbscopeError`
        if `image` fails or cannot be inspected; the message starts with `name`, which is its path by default.
        """
        extended = copy.copy(self)
        extended._cache = BoundedCache(MAX_CACHE_ENTRIES)  # its entries point to their reference
        extended._add_capture(image, name)
        return extended

    def get_cached[Value](self, key: Hashable, factory: Callable[[], Value]) -> Value:
        """Return what `factory` derives from this reference, computing it once for each `key`."""
        return self._cache.get_or_create(key, factory)

    def pixels(self) -> ImageArray:
        """Return the reference as a gray or RGB array. Gerbers have black copper, as seen from their side."""
        return self.image.pixels()

    def save(self, path: FilePath) -> None:
        """Write everything into one file at `path`, which `Reference` opens again."""
        stored = StoredReference(self.pixels(), self.dpi, self.limits, self.artwork, self.ignored, self.captures)
        write_reference(Path(path), stored)

    def save_preview(self, path: FilePath) -> None:
        """Write a PNG of the size of `pixels()` to `path`, with the layers in color and the ignore zones tinted."""
        path = Path(path)
        if path.suffix.lower() != ".png":
            raise PcbscopeError(f"the name of the preview {path} must end in .png")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, encode_preview(self.pixels(), self.artwork, self.ignored))

    def _add_capture(self, image: ImageSource, name: str | None) -> None:
        # The one upward import: a board must be inspected before it counts as good.
        from pcbscope.inspection.inspector import Inspector

        name = name or BoardImage.get_source_name(image)
        with add_error_context(name):
            captures = (*self.captures, *Inspector().create_good_captures(image, self, name))
            if len(captures) > MAX_CAPTURE_COUNT:
                raise PcbscopeError(f"a reference takes at most {MAX_CAPTURE_COUNT} further good boards")
        self.captures = captures

    def _render_gerbers(
        self,
        paths: list[Path],
        side: Side | None,
        layers: LayerFiles,
        drill_format: str | None,
        netlist: FilePath | None,
    ) -> BoardImage:
        # Imported here, so that only fabrication files pay for importing Shapely.
        from pcbscope.cam.rendering import render_artwork
        from pcbscope.cam.selection import select_files

        self.dpi = self.dpi or DEFAULT_DPI
        selection = select_files(paths, side, layers, Path(netlist) if netlist else None)
        self.artwork, scan = render_artwork(selection, self.dpi, drill_format, is_side_named=side is not None)
        return BoardImage(scan)

    def _load_image(self, source: ImageSource) -> BoardImage:
        if isinstance(source, np.ndarray):
            return BoardImage(source.copy())  # a camera driver may reuse its array for the next frame
        if not is_prepared(Path(source)):
            return BoardImage(source)
        stored = read_reference(Path(source))
        if self.dpi and stored.artwork:
            raise PcbscopeError("it is already rendered; to change its resolution, prepare the Gerbers again")
        self.dpi = self.dpi or stored.dpi
        self.limits = stored.limits
        self.artwork = stored.artwork
        self.ignored = stored.ignored
        self.captures = stored.captures
        return BoardImage(stored.pixels)

    def _mirror_image(self) -> None:
        if self.artwork:
            raise PcbscopeError("only an image can be mirrored; Gerbers are mirrored by naming the bottom side")
        if self.captures:
            raise PcbscopeError("it has further good boards, which already match it as it is")
        self.image = BoardImage(cv2.flip(self.image.pixels(), 1))
        if self.ignored is not None:
            self.ignored = cv2.flip(self.ignored, 1)


def _split_sources(sources: list[ImageSource]) -> tuple[list[ImageSource], list[ImageSource]]:
    """Return the sources of the reference itself, and the further good boards."""

    def is_image(source: ImageSource) -> bool:
        return isinstance(source, np.ndarray) or Path(source).suffix.lower() in SUFFIXES

    files = [source for source in sources if not is_image(source)]
    paths = [Path(file) for file in files if not isinstance(file, np.ndarray) and os.access(file, os.R_OK)]
    images = [source for source in sources if is_image(source)]
    if any(not is_prepared(path) and is_fabrication(path) for path in paths):
        return files, images
    return sources[:1], sources[1:]


def _merge_drill(layers: LayerFiles, drill: FilePath | None) -> LayerFiles:
    if not drill:
        return layers
    others = layers.get("drill") or []
    return {**layers, "drill": [drill, *([others] if isinstance(others, str | os.PathLike) else others)]}
