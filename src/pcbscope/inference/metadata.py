"""The metadata of a model file. Field names are stored in the file, so they must not change."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from pcbscope.core.types import ChannelImage, ImageArray, Modality
from pcbscope.imaging.channels import (
    EXTREMA_CHANNEL_COUNT,
    RGB_CHANNEL_COUNT,
    SCAN_CHANNEL_COUNT,
    convert_channels,
    extract_copper_or_rgb,
)

FORMAT_VERSION = 3  # version 2 lacks `photo_channels`; version 1 also `scans`, `fit`, `tile` and `trained_images`
METADATA_KEY = "pcbscope"
MIN_TRUSTED_AP50 = 0.5


class Thresholds(BaseModel):
    """Detection scores, from 0 to 1."""

    model_config = ConfigDict(frozen=True)

    review: float = Field(0.25, gt=0, le=1)  # from this score, a detection is listed and prevents a pass
    fail: float = Field(0.5, gt=0, le=1)  # from this score, a detection fails the board


class Resolution(BaseModel):
    """The resolution at which a model was trained."""

    model_config = ConfigDict(frozen=True)

    scale: float = Field(gt=0)  # the working resolution divided by that of the training files
    dpi: float | None = Field(None, gt=0)  # the working resolution, if known
    feature_widths: tuple[float, float] | None = None  # minimum and maximum over the training boards, in px
    usual_board: tuple[float, float] | None = None  # the median feature width and the median side length, in px


class ModelMetadata(Resolution):
    """Stored as JSON in the ONNX file's metadata, under `METADATA_KEY`."""

    format_version: Literal[1, 2, 3] = 3
    name: str
    variant: str
    classes: tuple[str, ...] = Field(min_length=1)
    kind: Modality
    uses_reference: bool
    # A photo model's input. The default is for formats 1 and 2, which take each pixel's brightest and darkest channel.
    photo_channels: Literal["extrema", "rgb"] = "extrema"
    judges_polarity: bool = False  # one more output after the classes: the log odds of `Polarity.INVERTED`
    scans: Resolution | None = None  # set if a photo model also takes scans, with the copper in every channel
    fit: int | None = Field(None, ge=64)  # each image's longer side is resized to this many px
    tile: int | None = Field(None, ge=64)  # the input size in px of a network with global context
    strides: tuple[int, ...] = Field(min_length=1)  # of the heads, in px
    alignment: int = Field(gt=0)  # the input's height and width are multiples of this
    thresholds: Thresholds = Thresholds()
    parameters: int = 0
    gflops: float = 0  # for 640 x 640 px
    trained_on: str = ""
    trained_images: str = ""  # their fingerprints, separated by spaces
    steps: int = 0
    validation: dict[str, dict[str, float]] = Field(default_factory=dict)  # metrics of "float" and "int8"

    @property
    def class_outputs(self) -> int:
        """The channel count of each head's class branch."""
        return len(self.classes) + self.judges_polarity

    @property
    def image_channels(self) -> int:
        """The network's input channels for one image."""
        if self.kind == Modality.SCAN and not self.scans:
            return SCAN_CHANNEL_COUNT
        return RGB_CHANNEL_COUNT if self.photo_channels == "rgb" else EXTREMA_CHANNEL_COUNT

    @property
    def input_channels(self) -> int:
        """The network's input channels for the image and any reference."""
        return self.image_channels * (2 if self.uses_reference else 1)

    @property
    def is_weak(self) -> bool:
        """Whether the validation AP50 is so low that an image without detections must not pass."""
        return any(metrics.get("ap50", 1) < MIN_TRUSTED_AP50 for metrics in self.validation.values())

    def resolve_modality(self, modality: Modality) -> Self:
        """Return the metadata that applies to images of `modality`, if the model takes both photos and scans."""
        if modality == Modality.SCAN and self.scans:
            return self.model_copy(update={"kind": modality, **dict(self.scans)})
        return self

    def extract_input(self, pixels: ImageArray) -> ChannelImage:
        """Convert gray or RGB `pixels` of the modality `kind` to (height, width, `image_channels`)."""
        return convert_channels(extract_copper_or_rgb(pixels, self.kind), self.image_channels)
