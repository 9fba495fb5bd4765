"""Loads the models and prepares the references that products name, and caches those in use."""

import re
import shutil
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from pcbscope import Inspector, Limits, PcbscopeError, Reference
from pcbscope.cam.layers import is_fabrication
from pcbscope.core.types import ImageArray
from pcbscope.inference.detector import Detector, list_shipped_models
from pcbscope.reference.storage import is_prepared
from pcbscope.station.store.files import FileStore, StoredFile
from pcbscope.station.store.products import Artwork, Setup

_MAX_CACHED_MODELS = 4
_MAX_CACHED_REFERENCES = 8
_MAX_COPY_NAME_LENGTH = 60  # characters, which is within every file system's limit in bytes


def create_locked_cache[Key: Hashable, Value](factory: Callable[[Key], Value], size: int) -> Callable[[Key], Value]:
    """Cache the last `size` results of `factory`. Threads that miss the same key share one call; others do not wait."""

    @lru_cache(size)
    def get_slot(_: Key) -> tuple[threading.Lock, list[Value]]:
        return threading.Lock(), []

    def get_value(key: Key) -> Value:
        lock, values = get_slot(key)
        with lock:
            if not values:
                values.append(factory(key))
            return values[0]

    return get_value


class ResourceCache:
    """Keys are content hashes and settings, so a product that any station changed gets its new resources."""

    def __init__(self, files: FileStore):
        self._files = files
        self.get_inspector = create_locked_cache(self._create_inspector, _MAX_CACHED_MODELS)
        self._get_reference = create_locked_cache(self._prepare_reference, _MAX_CACHED_REFERENCES)

    def get_reference(self, artwork: Artwork, limits: Limits) -> Reference:
        # `size` is measured from the reference, so it is not part of the key.
        return self._get_reference((artwork.model_copy(update={"size": (0, 0)}), limits))

    def get_reference_pixels(self, artwork: Artwork, limits: Limits) -> ImageArray:
        """Return the reference's image. Added captures do not change it, so they are not inspected for this."""
        return self._get_base_reference(artwork, limits).pixels()

    def validate_setup(self, setup: Setup) -> None:
        """Raise if boards cannot be inspected with `setup`. Otherwise its resources are cached for the next board."""
        model = self.get_inspector(setup.model).model
        if model and model.metadata.uses_reference and not setup.references:
            raise PcbscopeError(f"the model {model.metadata.name} needs a reference, and the product would have none")
        for artwork in setup.references.values():
            self.get_reference(artwork, setup.limits)

    def _create_inspector(self, model: str | StoredFile | None) -> Inspector:
        if isinstance(model, StoredFile):
            return Inspector(Detector.from_bytes(model.name, self._files.get_path(model.sha256).read_bytes()))
        # `Inspector` would treat any other name as a path.
        if model is not None and model not in list_shipped_models():
            raise PcbscopeError(f"{model} is not a shipped model; those are {', '.join(list_shipped_models())}")
        return Inspector(model)

    def _prepare_reference(self, key: tuple[Artwork, Limits]) -> Reference:
        artwork, limits = key
        if not artwork.captures:
            return self._load_reference(artwork, limits)
        reference = self._get_base_reference(artwork, limits)
        for capture in artwork.captures:
            reference = reference.with_capture(self._files.get_path(capture.sha256), capture.name)
        return reference

    def _get_base_reference(self, artwork: Artwork, limits: Limits) -> Reference:
        return self.get_reference(artwork.model_copy(update={"captures": ()}), limits)

    def _load_reference(self, artwork: Artwork, limits: Limits) -> Reference:
        path = self._files.get_path(artwork.file.sha256)
        is_cam = is_fabrication(path) and not is_prepared(path)
        is_format_1 = artwork.format_version == 1  # whose layers were identified without the file's name
        with TemporaryDirectory() as directory:
            if is_cam and not is_format_1:
                path = self._copy_with_name(artwork.file, Path(directory, "copper"))
            return Reference(
                path,
                layers={"outline": None} if is_cam and is_format_1 else None,
                name=artwork.file.name,
                drill=self._copy_with_name(artwork.drill, Path(directory, "drill")) if artwork.drill else None,
                side=artwork.side if is_cam else None,
                ignore=list(artwork.ignore) or None,
                limits=limits,
            )

    def _copy_with_name(self, file: StoredFile, directory: Path) -> Path:
        """Copy `file` into `directory` under its uploaded name, from which a layer's role and side are read."""
        name = re.sub(r"[^\w.+ -]", "_", PureWindowsPath(file.name).name)[-_MAX_COPY_NAME_LENGTH:].strip(". ")
        directory.mkdir()
        return shutil.copyfile(self._files.get_path(file.sha256), directory / (name or "unnamed"))
