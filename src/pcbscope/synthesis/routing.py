"""A greedy grid router with 45° bends. Its traces run side by side in buses, as in real designs."""

import math

import numpy as np

Cell = tuple[int, int]  # column, row

HEADINGS: tuple[Cell, ...] = ((1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1))
FREE = 0
BLOCKED = -1
_MAX_NET_TURNS = 3  # of 45° in one direction; more would begin a loop


class Grid:
    """Holds the net that owns each cell. A cell has the width of one trace and its clearance."""

    def __init__(self, column_count: int, row_count: int, border: int):
        """The outer `border` cells on each side are blocked."""
        self.owners = np.full((row_count, column_count), BLOCKED, np.int32)
        self.owners[border : row_count - border, border : column_count - border] = FREE

    def is_available(self, cell: Cell, nets: tuple[int, ...] = (), radius: Cell = (0, 0)) -> bool:
        """Whether the cells within `radius` (columns, rows) of `cell` are on the board, and free or owned by `nets`."""
        x, y = cell
        row_count, column_count = self.owners.shape
        if not (radius[0] <= x < column_count - radius[0] and radius[1] <= y < row_count - radius[1]):
            return False
        return set(self.owners[_get_window(cell, radius)].flat) <= {FREE, *nets}

    def assign_cells(self, cell: Cell, net: int, radius: Cell = (0, 0)) -> None:
        """Give the cells within `radius` (columns, rows) of `cell` to `net`."""
        self.owners[_get_window(cell, radius)] = net

    def find_path(self, start: Cell, heading: int, goal: Cell, nets: tuple[int, ...], lead_length: int) -> list[Cell]:
        """Follow `HEADINGS[heading]` for `lead_length` cells, then approach `goal` until it is reached or blocked."""
        path = [start]
        visited = {start}
        net_turns = 0
        for step in range(2 * math.ceil(math.dist(start, goal)) + lead_length):
            x, y = path[-1]
            if (x, y) == goal or abs(net_turns) > _MAX_NET_TURNS:
                break
            goal_heading = HEADINGS.index((_get_sign(goal[0] - x), _get_sign(goal[1] - y)))
            target_heading = heading if step < lead_length else goal_heading
            turns = sorted((0, 1, -1), key=lambda turn: abs((heading + turn - target_heading + 4) % 8 - 4))
            for turn in turns:
                dx, dy = HEADINGS[(heading + turn) % 8]
                next_cell = (x + dx, y + dy)
                if next_cell in visited or not self.is_available(next_cell, nets):
                    continue
                if not self._is_crossing(x, y, dx, dy, nets):
                    path.append(next_cell)
                    visited.add(next_cell)
                    heading = (heading + turn) % 8
                    net_turns += turn
                    break
            else:
                break
        return path

    def _is_crossing(self, x: int, y: int, dx: int, dy: int, nets: tuple[int, ...]) -> bool:
        """Whether a diagonal step passes between two cells of one other net."""
        owner = self.owners[y, x + dx]
        return bool(dx and dy and owner == self.owners[y + dy, x] and owner not in (FREE, *nets))


def _get_window(cell: Cell, radius: Cell) -> tuple[slice, slice]:
    return np.s_[cell[1] - radius[1] : cell[1] + radius[1] + 1, cell[0] - radius[0] : cell[0] + radius[0] + 1]


def _get_sign(value: int) -> int:
    return (value > 0) - (value < 0)
