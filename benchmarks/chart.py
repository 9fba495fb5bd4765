"""Plots accuracy against time, from the results that `run.py` and `own_boards.py` saved under `runs`."""

import json
import re

from own_boards import RUNS_DIRECTORY, TRAINING_MINUTES
from run import RESULTS_DIRECTORY
from speed import PAPER_MODELS, PCBSCOPE_DEFAULT, PCBSCOPE_WITH_REFERENCE, PEER

from pcbscope.evaluation.plots import create_figure

INPUT_DATASETS = {"DeepPCB tile": "DeepPCB", "HRIPCB board": "HRIPCB"}
ACCURACY_ROWS = {
    PCBSCOPE_DEFAULT: "no reference",
    PCBSCOPE_WITH_REFERENCE: "with reference",
    **{name: name for name in PAPER_MODELS},
}


def main() -> None:
    times = json.loads((RESULTS_DIRECTORY / "speed.json").read_bytes())
    scores = json.loads((RESULTS_DIRECTORY / "accuracy.json").read_bytes())
    with create_figure(RESULTS_DIRECTORY / "chart.png", (11, 4.8), columns=2) as subplots:
        for axes, (input_name, dataset_name) in zip(subplots, INPUT_DATASETS.items(), strict=True):
            milliseconds = times[input_name]
            points = [
                (method, milliseconds[method], float(scores[f"{dataset_name}, {row}"]))
                for method, row in ACCURACY_ROWS.items()
                if method in milliseconds
            ]
            if dataset_name == "DeepPCB":
                results = "".join(path.read_text() for path in RUNS_DIRECTORY.glob("peer*.txt"))
                best_score = max(map(float, re.findall(r"AP50 ([\d.]+),", results)))
                points.append((f"Peer, trained for {TRAINING_MINUTES} minutes", milliseconds[PEER], best_score))
            else:
                axes.axvline(milliseconds[PEER], color="gray", linestyle=":", label="Peer's time; not trained")
            for label, time, score in points:
                axes.plot(time, score, "o", markersize=9, label=label, color=f"C{[*ACCURACY_ROWS, label].index(label)}")
            axes.set(title=input_name, xlabel="ms, file to result", ylabel="AP50", xlim=(0, None), ylim=(0, 103))
            axes.grid(alpha=0.3)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)


if __name__ == "__main__":
    main()
