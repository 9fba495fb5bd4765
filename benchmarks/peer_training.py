"""Trains Ultralytics YOLOv8n from random weights on `set`, and writes its predictions on the test images.

Runs in the peer's environment, in a temporary directory. Its arguments are the minutes and the mosaic probability.
"""

import json
import os
import sys
from pathlib import Path

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=".")

import torch
from ultralytics import YOLO

minutes, mosaic = map(float, sys.argv[1:])
model = YOLO("yolov8n.yaml")
# It leaves one core unused by default, which of two is half.
model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
# Without validation between epochs, all of its time goes into training.
settings = {"time": minutes / 60, "mosaic": mosaic, "pretrained": False, "val": False, "plots": False}
model.train(data=str(Path("set/data.yaml").absolute()), project=str(Path("run").absolute()), device="cpu", **settings)
predictions = []
for result in model.predict("set/images/test", conf=0.001, stream=True, verbose=False):
    for x1, y1, x2, y2, score, number in result.boxes.data.tolist():
        ids = {"image_id": Path(result.path).name, "category_id": result.class_names[int(number)]}
        predictions.append(ids | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
Path("predictions.json").write_text(json.dumps(predictions))
