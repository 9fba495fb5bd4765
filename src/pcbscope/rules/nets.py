"""The reference's connected copper, and its net names."""

from collections.abc import Sequence

import cv2
import numpy as np

from pcbscope.core.types import Array, NetPoint
from pcbscope.rules.profiles import EDGE_LEVEL


class NetMap:
    """Finds the copper component at a point. It stores outlines, which take far less memory than a label image."""

    def __init__(self, copper: Array, net_points: Sequence[NetPoint]) -> None:
        """`copper` is the reference's copper fraction; `net_points` are in its frame."""
        is_copper = cv2.threshold(copper, EDGE_LEVEL, 1, cv2.THRESH_BINARY)[1]
        contours, hierarchy = cv2.findContours(is_copper, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        outlines = [contour for index, contour in enumerate(contours) if hierarchy[0, index, 3] < 0]
        # An island inside a pour is inside both outlines, so the smaller outline is tested first.
        self._outlines = sorted(outlines, key=cv2.contourArea)
        rectangles = np.array([cv2.boundingRect(outline) for outline in self._outlines]).reshape(-1, 4)
        self._low = rectangles[:, :2]
        self._high = rectangles[:, :2] + rectangles[:, 2:]
        self._names: dict[int, set[str]] = {}
        for name, x, y in net_points:
            if 0 <= y < copper.shape[0] and 0 <= x < copper.shape[1] and is_copper[int(y), int(x)]:
                self._names.setdefault(self.find_component(np.array([int(x), int(y)])), set()).add(name)

    def find_component(self, point: Array) -> int:
        """Return the index of the component that holds the copper pixel `point` (x, y), or -1."""
        x, y = np.rint(point).tolist()
        for index in np.flatnonzero(((self._low <= (x, y)) & (self._high > (x, y))).all(axis=1)).tolist():
            if cv2.pointPolygonTest(self._outlines[index], (x, y), measureDist=False) >= 0:
                return int(index)
        return -1

    def get_area(self, component: int) -> float:
        """Return the px inside the outline of `component`."""
        return cv2.contourArea(self._outlines[component])

    def find_names(self, points: Array) -> tuple[str, ...] | None:
        """Return the sorted names of the nets at the copper pixels `points` (count, 2), or None if none is named."""
        names = {name for point in points for name in self._names.get(self.find_component(point), ())}
        return tuple(sorted(names)) or None

    def is_one_net(self, points: Array) -> bool:
        """Whether the copper pixels `points` (count, 2) are connected in the reference, or carry one net name."""
        components = {self.find_component(point) for point in points}
        names = {frozenset(self._names.get(component, ())) for component in components}
        return len(components) == 1 or (len(names) == 1 and frozenset() not in names)
