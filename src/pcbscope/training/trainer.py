"""The training loop, for every variant, on a CPU or GPUs, in one process or several."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from pcbscope.core.errors import PcbscopeError
from pcbscope.inference.detector import Detector
from pcbscope.networks.variants import get_variant
from pcbscope.networks.yolo import Yolo
from pcbscope.training.averaging import WeightAverage
from pcbscope.training.checkpoint import RunState, restore_checkpoint, save_checkpoint
from pcbscope.training.data.batch import BatchShape, BatchSource
from pcbscope.training.data.loading import PreprocessedSample
from pcbscope.training.devices import create_accelerator, select_compute_dtype
from pcbscope.training.export.wrapper import ExportWrapper
from pcbscope.training.optimizers import create_optimizers, set_learning_rate
from pcbscope.training.pretrained import load_pretrained_weights
from pcbscope.training.step import StepOutput, TrainingStep
from pcbscope.training.validation import validate_detector

VALIDATION_COUNT = 5
LOSS_RECORD_COUNT = 100
LOSS_SMOOTHING = 0.02  # the weight of one step in the reported loss
CHECKPOINT_INTERVAL_SECONDS = 30
LARGE_CROP_PIXEL_FACTOR = 1.5  # pixels in a batch of the large-crop phase, relative to an earlier batch
MIN_BATCH_SIZE = 2
MIN_BATCH_SIZE_FOR_STATISTICS = 5  # in the large-crop phase, a smaller batch leaves batch norm's statistics unchanged

ProgressCallback = Callable[[float, float, RunState], None]  # takes the completed fraction, the loss and the state


class Trainer:
    """Trains the network that `state` describes, and saves it to `checkpoint_path`.

    It resumes from that file if `state` has steps, and otherwise starts from `initial_weights` or random ones.
    An epoch is `epoch_size` crops. Several processes split each batch, and only the first validates and saves.
    """

    def __init__(self, checkpoint_path: Path, state: RunState, epoch_size: int, initial_weights: Path | None):
        settings = state.settings
        self.checkpoint_path = checkpoint_path
        self.state = state
        self.step_count = settings.steps or (settings.epochs or 1) * math.ceil(epoch_size / settings.batch)
        self.accelerator = create_accelerator()
        self.dtype = select_compute_dtype(self.accelerator.device)
        torch.manual_seed(settings.seed)
        torch.backends.cudnn.deterministic = True
        variant = get_variant(state.info.variant)
        variant = replace(variant, iou_loss=settings.iou_loss or variant.iou_loss)
        self.network = Yolo(variant, state.info.input_channels, state.info.class_outputs)
        if initial_weights and not state.step:
            load_pretrained_weights(initial_weights, self.network, state.info)
        self.network.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = create_optimizers(self.network, settings)
        self.average = WeightAverage(self.network, settings.weight_averaging) if settings.weight_averaging else None
        self.averaged_network = self.average.network if self.average else None
        if state.step:
            restore_checkpoint(checkpoint_path, self.network, self.optimizers, self.averaged_network)
        parallel_network = self.accelerator.prepare_model(self.network)
        process_count = self.accelerator.num_processes
        self._step = TrainingStep(
            self.network, parallel_network, self.optimizers, state.info, settings, self.dtype, process_count
        )

    @property
    def progress(self) -> float:
        """The fraction of the budget that is spent."""
        minutes = self.state.settings.minutes
        return self.state.seconds / 60 / minutes if minutes else self.state.step / self.step_count

    def run(self, source: BatchSource, validation: Sequence[PreprocessedSample], on_progress: ProgressCallback) -> None:
        """Train on `source` until the budget is spent. `validation` gives the learning curve."""
        state = self.state
        saved_seconds = state.seconds
        start_time = None
        previous_output = None
        losses = torch.zeros(3)
        while self.progress < 1:
            previous_progress = self.progress
            is_large_crop_phase = self.progress >= 1 - state.settings.finish_share
            batch = source.draw_batch(self._select_batch_shape(is_large_crop_phase))
            start_time = start_time or time.monotonic() - state.seconds  # the first batch waits for images to load
            set_learning_rate(self.optimizers, self._compute_learning_rate())
            # A few large crops have statistics of their own, which the weights would come to rely on.
            updates_statistics = not is_large_crop_phase or len(batch.images) >= MIN_BATCH_SIZE_FOR_STATISTICS
            output = self._step.run(batch, updates_statistics)
            state.step += 1
            if self.average:
                self.average.update(state.step)
            # Results are read one step late, so that a GPU always has a step queued.
            if previous_output is None:
                losses = _read_finite_losses(output, state.step)
            else:
                losses = losses.lerp(_read_finite_losses(previous_output, state.step - 1), LOSS_SMOOTHING)
                source.record_feedback(previous_output.read_feedback())
            previous_output = output
            state.seconds = self._synchronize_seconds(time.monotonic() - start_time)
            if not self.accelerator.is_main_process:
                continue
            if self._has_crossed_interval(previous_progress, LOSS_RECORD_COUNT):
                box, classes, dfl = losses.double().round(decimals=4).tolist()
                state.losses.append({"step": state.step, "box": box, "classes": classes, "dfl": dfl})
            is_validation_due = self._has_crossed_interval(previous_progress, VALIDATION_COUNT)
            if is_validation_due or state.seconds - saved_seconds > CHECKPOINT_INTERVAL_SECONDS:
                _read_finite_losses(output, state.step)
                if is_validation_due:
                    self._validate_network(validation, losses.sum().item())
                save_checkpoint(self.checkpoint_path, state, self.network, self.optimizers, self.averaged_network)
                saved_seconds = state.seconds
            on_progress(min(self.progress, 1), losses.sum().item(), state)
        self.accelerator.wait_for_everyone()

    def _select_batch_shape(self, is_large_crop_phase: bool) -> BatchShape:
        """Return the shape of this process's part of the batch."""
        settings = self.state.settings
        crop_size = settings.last_crop if is_large_crop_phase else settings.crop
        crop_count = settings.batch
        if is_large_crop_phase:
            crop_count = int(LARGE_CROP_PIXEL_FACTOR * crop_count * (settings.crop / crop_size) ** 2)
        return BatchShape(max(crop_count // self.accelerator.num_processes, MIN_BATCH_SIZE), crop_size)

    def _compute_learning_rate(self) -> float:
        """Return the rate of the next step: a linear warm-up, then a linear decay to 0."""
        state = self.state
        peak = state.settings.learning_rate
        if state.rate_sum is not None and state.step:  # the rates sum to half of the peak times the step count
            peak = min(peak, 2 * state.rate_sum * self.progress / state.step)
        return peak * min((state.step + 1) / state.settings.warm_up_steps, 1 - self.progress)

    def _synchronize_seconds(self, seconds: float) -> float:
        """With a time budget, processes must share one clock, or one would stop while the others wait for it."""
        if self.accelerator.num_processes == 1 or not self.state.settings.minutes:
            return seconds
        return float(self.accelerator.reduce(torch.tensor(seconds, device=self.accelerator.device), "mean"))

    def _has_crossed_interval(self, previous_progress: float, interval_count: int) -> bool:
        return int(self.progress * interval_count) > int(previous_progress * interval_count)

    def _validate_network(self, samples: Sequence[PreprocessedSample], loss: float) -> None:
        backend = ExportWrapper(self.averaged_network or self.network, self.dtype)
        metrics, _ = validate_detector(Detector(self.state.info, backend), samples)
        self.state.history.append({"done": self.progress, "step": self.state.step, "loss": loss, **metrics})


def _read_finite_losses(output: StepOutput, step: int) -> Tensor:
    losses = output.read_losses()
    if not losses.isfinite().all():
        raise PcbscopeError(
            f"the loss is not finite at step {step}, so training stopped without saving that step. "
            "Start again in a new directory, with a lower --learning-rate"
        )
    return losses
