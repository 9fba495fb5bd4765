import json

import numpy as np

from pcbscope.synthesis.demo_design import DEFECTS

POSITION_TOLERANCE_MM = 0.7


def test_demo_command_reports_each_defect_with_its_nets_and_keeps_existing_files(cli, tmp_path):
    (tmp_path / "board.jpg").write_text("keep")
    status, output, _ = cli("demo", "--out", tmp_path)
    assert (status, (tmp_path / "board.jpg").read_text()) == (0, "keep")
    assert "% width left" in output
    assert (tmp_path / "board-2.result.jpg").exists()
    result = json.loads((tmp_path / "board-2.result.json").read_text())
    assert (result["verdict"], len(result["defects"])) == ("fail", len(DEFECTS))
    for expected in DEFECTS:
        center = np.mean([expected.start, expected.end], axis=0)
        [actual] = [
            defect
            for defect in result["defects"]
            if np.linalg.norm(center - defect["position_mm"]) < POSITION_TOLERANCE_MM
        ]
        assert actual["class"] == expected.class_name
        assert tuple(actual["nets"] or ()) == expected.nets
