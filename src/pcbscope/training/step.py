"""One optimization step: forward pass, loss, backward pass and weight update."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from pcbscope.core.types import Modality
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.networks.yolo import Yolo, normalize_images
from pcbscope.training.config import Settings
from pcbscope.training.cuda_graph import CudaGraphFunction
from pcbscope.training.data.batch import Batch, Feedback
from pcbscope.training.devices import create_autocast
from pcbscope.training.losses.detection import compute_detection_loss, compute_polarity_loss

MAX_GRADIENT_NORM = 10
POLARITY_GAIN = 0.15
INVERTED_WEIGHTS = {Modality.SCAN: 4.0, Modality.PHOTO: 2.5}  # about the ratio of normal to inverted crops
_LABEL_CAPACITY_STEP = 8  # a CUDA graph's label tensors grow by this many labels


class StepOutput:
    """The results of a step, which a GPU may still be computing. Reading one waits for that step only."""

    def __init__(self, batch_id: int, tensors: list[Tensor]):
        self._batch_id = batch_id
        self._tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        self._event = torch.cuda.current_stream().record_event() if tensors[0].is_cuda else None

    def read_losses(self) -> Tensor:
        """Return the weighted box, class and DFL losses. They are NaN if the gradient was not finite."""
        return self._wait_for_tensors()[0]

    def read_feedback(self) -> Feedback:
        """Return the scores from which the batch's source mines hard examples."""
        return Feedback(self._batch_id, *(tensor.numpy() for tensor in self._wait_for_tensors()[1:]))

    def _wait_for_tensors(self) -> list[Tensor]:
        if self._event:
            self._event.synchronize()
        return self._tensors


class TrainingStep:
    """Updates `network` with `optimizers`, computing in `dtype`.

    `parallel_network` is `network` itself, or its wrapper that averages gradients over `process_count` processes.
    """

    def __init__(
        self,
        network: Yolo,
        parallel_network: nn.Module,
        optimizers: list[Optimizer],
        metadata: ModelMetadata,
        settings: Settings,
        dtype: torch.dtype,
        process_count: int,
    ):
        self._network = network
        self._parallel_network = parallel_network
        self._optimizers = optimizers
        self._metadata = metadata
        self._settings = settings
        self._dtype = dtype
        self._process_count = process_count
        self._parameters = list(network.parameters())
        self._device = self._parameters[0].device
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=dtype == torch.float16)
        # Loss scaling decides on the host whether to skip a step, and gradient exchange runs from host callbacks.
        can_capture = self._device.type == "cuda" and not self._scaler.is_enabled() and process_count == 1
        self._graph_function = CudaGraphFunction(self._compute_step) if can_capture else None
        self._label_capacity = 0

    def run(self, batch: Batch, updates_statistics: bool) -> StepOutput:
        """Start a step on `batch`. Batch norm keeps its running statistics unless `updates_statistics`."""
        if self._network.training != updates_statistics:
            self._network.train(updates_statistics)
        images, classes, boxes, polarities = (tensor.to(self._device, non_blocking=True) for tensor in batch.tensors)
        if self._graph_function is None:
            return StepOutput(batch.batch_id, self._compute_step(images, classes, boxes, polarities))
        # The capacity never shrinks, because each new shape needs a new capture.
        label_count = classes.shape[1]
        self._label_capacity = max(self._label_capacity, label_count + -label_count % _LABEL_CAPACITY_STEP)
        padding = self._label_capacity - label_count
        inputs = [images, functional.pad(classes, (0, padding)), functional.pad(boxes, (0, 0, 0, padding)), polarities]
        return StepOutput(batch.batch_id, self._graph_function(inputs, updates_statistics))

    def _compute_step(self, images: Tensor, classes: Tensor, boxes: Tensor, polarities: Tensor) -> list[Tensor]:
        settings = self._settings
        with create_autocast(self._device, self._dtype):
            levels = self._parallel_network(normalize_images(images))
        class_count = len(self._metadata.classes)
        detection_levels = [(class_logits[:, :class_count], box_logits) for class_logits, box_logits in levels]
        loss = compute_detection_loss(detection_levels, classes, boxes, self._network.variant)
        terms = torch.stack(
            [settings.box_gain * loss.box, settings.class_gain * loss.classes, settings.dfl_gain * loss.dfl]
        )
        total = terms.sum()
        if self._metadata.judges_polarity:
            inverted_weight = INVERTED_WEIGHTS[self._metadata.kind]
            total = total + POLARITY_GAIN * compute_polarity_loss(levels[0][0][:, -1], polarities, inverted_weight)
        if settings.optimiser == "sgd":  # YOLOv8's learning rates assume a loss that is summed over the batch
            total = total * (len(images) * self._process_count)
        gradient_norm = self._update_weights(total)
        terms = terms.detach()
        if not self._scaler.is_enabled():  # with loss scaling, an overflow is expected and skips the step
            terms = torch.where(gradient_norm.isfinite(), terms, torch.nan)
        return [terms, loss.background_scores, loss.background_points, loss.label_scores]

    def _update_weights(self, loss: Tensor) -> Tensor:
        """Apply the gradient of `loss`, and return its norm."""
        self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        # `GradScaler.step` would skip only the optimizer that overflowed, but clipping spreads a NaN to all of them.
        is_skipped = self._scaler.is_enabled() and not norm.isfinite()
        for optimizer in self._optimizers:
            if not is_skipped:
                with create_autocast(self._device, self._dtype):
                    optimizer.step()
            optimizer.zero_grad()
        self._scaler.update()
        return norm
