"""Converts Gerber aperture definitions and aperture macros to polygons, in mm."""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from pcbscope.cam.drawing import create_circle
from pcbscope.core.errors import PcbscopeError

MAX_MACRO_STATEMENT_COUNT = 5000
MAX_EXPRESSION_LENGTH = 500  # characters
MAX_POLYGON_VERTEX_COUNT = 360
MAX_MOIRE_RING_COUNT = 100

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_OPERAND = re.compile(r"\$(\d+)|[\d.]+(?:[eE][-+]?\d+)?")


def create_standard_aperture(template: str, parameters: Sequence[float], mm_per_unit: float) -> BaseGeometry:
    """Return the aperture of `template` C, R, O or P. Its hole is transparent, not clear."""
    lengths = [parameter * mm_per_unit for parameter in parameters]
    solid: BaseGeometry
    match template, lengths:
        case "C", [diameter, *hole]:
            solid = create_circle(diameter)
        case "R" | "O", [size]:  # some tools give one size for a square
            return create_standard_aperture(template, [size, size], 1)
        case "R", [width, height, *hole]:
            solid = _create_rectangle(width, height)
        case "O", [width, height, *hole]:
            diameter = min(width, height)
            x, y = (width - diameter) / 2, (height - diameter) / 2
            solid = shapely.GeometryCollection(
                [create_circle(diameter, x, y), create_circle(diameter, -x, -y)]
            ).convex_hull
        case "P", [diameter, _, *_]:
            solid = _rotate_geometry(_create_regular_polygon(diameter, parameters[1]), *parameters[2:3])
            hole = lengths[3:]
        case _:
            raise PcbscopeError(f"the aperture template {template} has too few parameters")
    if not hole:
        return solid
    return solid.difference(create_circle(hole[0]) if len(hole) == 1 else _create_rectangle(hole[0], hole[1]))


def create_macro_aperture(statements: Sequence[str], parameters: Sequence[float], mm_per_unit: float) -> BaseGeometry:
    """Evaluate a macro's `statements`. A primitive with exposure off erases only the macro's earlier primitives."""
    if len(statements) > MAX_MACRO_STATEMENT_COUNT:
        raise PcbscopeError(f"a macro has {len(statements)} statements, over the limit of {MAX_MACRO_STATEMENT_COUNT}")
    variables = dict(enumerate(parameters, 1))
    parts: list[BaseGeometry] = []
    for statement in statements:
        compact = "".join(statement.split())
        if not compact or re.match(r"\s*0(?!\d)", statement):  # primitive 0 is a comment
            continue
        if assignment := re.fullmatch(r"\$(\d+)=(.*)", compact):
            variables[int(assignment[1])] = _evaluate_expression(assignment[2], variables)
            continue
        code, *values = (_evaluate_expression(field, variables) for field in compact.rstrip(",").split(","))
        is_exposed, primitive = _create_primitive(round(code), values, mm_per_unit)
        parts = [*parts, primitive] if is_exposed else [shapely.union_all(parts).difference(primitive)]
    return shapely.union_all(parts)


def _evaluate_expression(expression: str, variables: dict[int, float]) -> float:
    def substitute_operand(operand: re.Match[str]) -> str:
        return f"({variables.get(int(operand[1]), 0.0) if operand[1] else float(operand[0])})"

    def evaluate_node(node: ast.expr) -> float:
        match node:
            case ast.Constant(float(value)):
                return value
            case ast.UnaryOp(operation, operand) if type(operation) in _OPERATORS:
                return _OPERATORS[type(operation)](evaluate_node(operand))
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
                return _OPERATORS[type(operation)](evaluate_node(left), evaluate_node(right))
        raise SyntaxError

    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise PcbscopeError(f"a macro expression is longer than the limit of {MAX_EXPRESSION_LENGTH} characters")
    try:
        if not re.fullmatch(r"[-+/xX()$\d.eE]+", expression):
            raise SyntaxError
        source = _OPERAND.sub(substitute_operand, expression).lower().replace("x", "*")
        return evaluate_node(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError) as error:
        raise PcbscopeError(f"cannot evaluate the macro expression {expression!r}") from error


def _create_primitive(code: int, values: list[float], mm_per_unit: float) -> tuple[bool, BaseGeometry]:
    """Return the exposure and the polygon of a macro primitive. Every primitive rotates around the macro's origin."""
    lengths = [value * mm_per_unit for value in values]
    primitive: BaseGeometry
    match code, lengths:
        case 1, [_, diameter, *center]:
            primitive = create_circle(diameter, *center[:2])
            rotation_index = 4
        case 2 | 20, [_, width, x1, y1, x2, y2, *_]:
            primitive = shapely.LineString([(x1, y1), (x2, y2)]).buffer(width / 2, cap_style="flat")
            rotation_index = 6
        case 21, [_, width, height, x, y, *_]:
            primitive = _create_rectangle(width, height, x, y)
            rotation_index = 5
        case 22, [_, width, height, left, bottom, *_]:
            primitive = _create_rectangle(width, height, left + width / 2, bottom + height / 2)
            rotation_index = 5
        case 4, [_, _, *coordinates] if len(coordinates) >= 2 * values[1] > 0:
            vertex_count = min(round(values[1]) + 1, len(coordinates) // 2)
            outline = shapely.Polygon(np.reshape(coordinates[: 2 * vertex_count], (-1, 2)))
            primitive = shapely.make_valid(outline, method="structure", keep_collapsed=False)
            rotation_index = 2 + 2 * vertex_count
        case 5, [_, _, x, y, diameter, *_]:
            primitive = affinity.translate(_create_regular_polygon(diameter, values[1]), x, y)
            rotation_index = 5
        case 6, [x, y, diameter, thickness, gap, _, cross_thickness, cross_length, *_]:
            diameters = diameter - 2 * (thickness + gap) * np.arange(min(values[5], MAX_MOIRE_RING_COUNT))
            rings = [create_circle(outer) - create_circle(outer - 2 * thickness) for outer in diameters]
            moire = shapely.union_all([*rings, _create_cross(cross_length, cross_thickness)])
            return True, _rotate_geometry(affinity.translate(moire, x, y), *values[8:9])
        case 7, [x, y, outer, inner, gap, *_]:
            thermal = create_circle(outer) - create_circle(inner) - _create_cross(2 * outer, gap)
            return True, _rotate_geometry(affinity.translate(thermal, x, y), *values[5:6])
        case _:
            raise PcbscopeError(f"the macro primitive {code} is unknown or has too few parameters")
    return values[0] != 0, _rotate_geometry(primitive, *values[rotation_index : rotation_index + 1])


def _create_rectangle(width: float, height: float, x: float = 0, y: float = 0) -> shapely.Polygon:
    if not width or not height:
        return shapely.Polygon()
    return shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _create_cross(length: float, thickness: float) -> BaseGeometry:
    return _create_rectangle(length, thickness) | _create_rectangle(thickness, length)


def _create_regular_polygon(diameter: float, vertex_count: float) -> shapely.Polygon:
    if round(vertex_count) not in range(3, MAX_POLYGON_VERTEX_COUNT + 1):
        raise PcbscopeError(f"a polygon has {vertex_count:g} vertices, not 3 to {MAX_POLYGON_VERTEX_COUNT}")
    angles = np.linspace(0, math.tau, round(vertex_count), endpoint=False)
    return shapely.Polygon(np.column_stack([np.cos(angles), np.sin(angles)]) * diameter / 2 if diameter else None)


def _rotate_geometry(geometry: BaseGeometry, degrees: float = 0) -> BaseGeometry:
    return affinity.rotate(geometry, degrees, origin=(0, 0)) if degrees else geometry
