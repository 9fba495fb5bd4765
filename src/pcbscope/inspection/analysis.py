"""What the pipeline finds on one board, before a verdict is assigned."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pcbscope.core.types import Polarity, Stage, UninspectedRegion
from pcbscope.rules.findings import Measurement, RuleReport, Severity


class Defect(NamedTuple):
    """A detection of the network, a finding of the rules, or both at one position."""

    class_name: str
    score: float
    box: list[float]  # x1, y1, x2, y2
    severity: Severity
    measurement: Measurement = Measurement()


@dataclass(frozen=True, eq=False)
class BoardAnalysis:
    """Coordinates are in the aligned frame, or without a reference in the working frame."""

    defects: list[Defect] = field(default_factory=list)
    uninspected_regions: list[UninspectedRegion] = field(default_factory=list)
    polarity: Polarity = Polarity.NORMAL
    stage: Stage | None = None
    rule_report: RuleReport | None = None  # None without a reference
    coverage: float | None = None
    refusal: str | None = None  # why this board of a panel could not be inspected
