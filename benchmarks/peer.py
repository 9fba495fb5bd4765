"""Times Ultralytics YOLOv8n on OpenVINO INT8. Runs in the peer's environment, in a temporary directory.

Reads one JSON request a line, {"path": ..., "mode": ...}, and answers each with the seconds from file to boxes.
The mode is "resized" (to 640 px), "sliced", or "halved" (decoded at half size, then sliced).
The weights are untrained. They find nothing and so have nothing to merge, which favors the peer.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", OPENVINO_TELEMETRY_OPTOUT="1", YOLO_CONFIG_DIR=".")
responses = sys.stdout
sys.stdout = sys.stderr  # the libraries print to standard output

import cv2  # noqa: E402
from sahi import AutoDetectionModel  # noqa: E402
from sahi.predict import get_sliced_prediction  # noqa: E402
from ultralytics import YOLO  # noqa: E402

Path("data.yaml").write_text(json.dumps({"path": str(Path.cwd()), "train": "images", "val": "images", "nc": 6}))
exported = YOLO("yolov8n.yaml").export(format="openvino", int8=True, data="data.yaml", imgsz=640)
model = YOLO(exported, task="detect")
sliced_model = AutoDetectionModel.from_pretrained("ultralytics", model_path=exported, device="cpu")

for line in sys.stdin:
    request = json.loads(line)
    started = time.perf_counter()
    if request["mode"] != "resized":
        half_size_flags = cv2.IMREAD_REDUCED_COLOR_2 | cv2.IMREAD_IGNORE_ORIENTATION
        get_sliced_prediction(
            cv2.imread(request["path"], half_size_flags) if request["mode"] == "halved" else request["path"],
            sliced_model,
            slice_height=640,
            slice_width=640,
            overlap_height_ratio=0.2,
            overlap_width_ratio=0.2,
            perform_standard_pred=False,
            verbose=0,
        )
    else:
        model.predict(request["path"], verbose=False)
    print(time.perf_counter() - started, file=responses, flush=True)
