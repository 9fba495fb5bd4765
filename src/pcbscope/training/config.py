"""The settings of a training run, and the named recipes."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pcbscope.networks.variants import IouLoss

_STOCK_YOLOV8 = {
    "crop": 640,
    "whole_images": True,
    "finish_share": 0,
    "augmentation": "mild",
    "optimiser": "sgd",
    "warm_up_steps": 300,
    "learning_rate": 0.01,
    "weight_decay": 0.0005,
    "class_gain": 0.5,
    "box_margin": 0,
}
RECIPES: dict[str, dict[str, Any]] = {
    "fast": {"minutes": 10},
    # The papers' networks within the means of two cores.
    "papers-cpu": {
        "variant": "yolov8n",
        "steps": 5000,
        "crop": 96,
        "curve_images": 12,
        "augmentation": "mild",
        "muon_width": 128,
        "learning_rate": 0.003,
        "box_margin": 0,
    },
    # The same on a GPU. It ends on 640 px crops, so the model takes a 640 px image whole.
    "papers-gpu": {
        "variant": "yolov8n",
        "steps": 5000,
        "crop": 256,
        "batch": 32,
        "finish_crop": 640,
        "finish_share": 0.2,
        "augmentation": "mild",
        "warm_up_steps": 100,
        "learning_rate": 0.003,
        "weight_averaging": 0.03,
        "box_margin": 0,
        "cache_gigabytes": 16,
    },
    # The papers' own settings, for a GPU. Where a paper gives no value, these are YOLOv8's defaults.
    "dee-paper": _STOCK_YOLOV8 | {"variant": "yolov8l-dee", "epochs": 300, "batch": 32, "scale": 1},
    "ca-paper": _STOCK_YOLOV8
    | {"variant": "yolov8s-ca", "epochs": 200, "batch": 8, "fit": 640, "learning_rate": 0.001},
}
_MUTUALLY_EXCLUSIVE_FIELDS = ({"minutes", "epochs", "steps"}, {"scale", "fit"})


class Settings(BaseModel):
    """Stored as JSON in checkpoints. Field names must not change, and a new field's default must keep old behavior."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = "custom"
    variant: str = "fast"
    with_reference: bool = False
    scale: float | None = Field(None, gt=0, le=4)  # None: 1 for scans and 0.5 for photos
    fit: int | None = Field(None, ge=64, le=1280, multiple_of=32)  # instead, resize each longer side to this many px
    seed: int = Field(0, ge=0)

    # The budget: exactly one of these. An epoch is one crop for each label, or for each image with `whole_images`.
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, gt=0)
    steps: int | None = Field(None, gt=0)

    crop: int = Field(128, ge=64, le=1280, multiple_of=32)  # px
    batch: int = Field(16, ge=2)  # crops in a step, over all processes
    whole_images: bool = False  # center each crop on an image instead of a defect
    rendered_fraction: float = Field(0.65, gt=0, lt=1)  # of the crops, if only some samples are rendered
    missed_share: float = Field(0, ge=0, le=1)  # the fraction of the defect crops that show recently missed defects
    # The last steps take large crops, because at inference most cells have no image border in their receptive field.
    finish_share: float = Field(0.12, ge=0, le=1)  # the fraction of the budget for this large-crop phase
    finish_crop: int | None = Field(None, ge=128, le=2560, multiple_of=32)  # px; None: twice `crop`
    augmentation: Literal["wide", "mild"] = "wide"  # mild stays close to the appearance of the training images
    box_margin: float = Field(10, ge=0)  # px at the working resolution between a defect and its label's box
    cache_gigabytes: float = Field(2, gt=0)  # of decoded images, for each training process with its workers

    optimiser: Literal["muon", "sgd"] = "muon"
    muon_width: int | None = Field(None, gt=0)  # convolutions with more output channels use AdamW, which is cheaper
    warm_up_steps: int = Field(50, gt=0)
    learning_rate: float = Field(4e-3, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    weight_averaging: float = Field(0, ge=0, le=1)  # the average's time constant as a fraction of the steps; 0: none
    iou_loss: IouLoss | None = None  # None: the variant's
    box_gain: float = 7.5
    class_gain: float = 1.5
    dfl_gain: float = 1.5
    curve_images: int = Field(100, gt=0)  # validation images for the learning curve, which affects no weight

    @classmethod
    def from_recipe(cls, recipe: str, **overrides: Any) -> Self:
        """Return the settings of `recipe`. A budget or size in `overrides` replaces the recipe's, in any unit."""
        replaced = {field for group in _MUTUALLY_EXCLUSIVE_FIELDS if group.intersection(overrides) for field in group}
        defaults = {field: value for field, value in RECIPES[recipe].items() if field not in replaced}
        return cls.model_validate(defaults | overrides)

    @property
    def last_crop(self) -> int:
        """The crop size in px of the last step."""
        return (self.finish_crop or 2 * self.crop) if self.finish_share else self.crop

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if sum(budget is not None for budget in (self.minutes, self.epochs, self.steps)) != 1:
            raise ValueError("give the budget in minutes, epochs or steps, and in only one")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.fit and (self.scale or self.with_reference):
            raise ValueError(f"fit={self.fit} takes neither a scale nor references")
        return self
