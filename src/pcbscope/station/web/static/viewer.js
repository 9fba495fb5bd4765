// An image with pan, zoom and boxes. Boxes are x1, y1, x2, y2 in the original's pixels, whatever size is shown.
import { createElement } from "./page.js";

const MAX_ZOOM = 12;
const MIN_DRAG_PX = 4; // on the screen; less is a click
const FIT_MARGIN_PX = 16;
const ZOOMED_BOX_FRACTION = 1 / 8; // of the frame's height
const WHEEL_PX_PER_E_FOLD = 400;
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export const createImage = (src) => Object.assign(new Image(), { src, alt: "" });

/** Positions `element` at a box, inside a parent that shows `width` by `height` px. */
export function positionElement(element, [x1, y1, x2, y2], width, height) {
  const toPercent = (length, total) => `${(100 * length) / total}%`;
  Object.assign(element.style, {
    left: toPercent(x1, width),
    top: toPercent(y1, height),
    width: toPercent(x2 - x1, width),
    height: toPercent(y2 - y1, height),
  });
  return element;
}

/** Draws `segments` (each x1, y1, x2, y2) as dimension lines, over a parent that shows `viewBox` (x, y, width, height). */
export function createSegmentLayer(segments, viewBox) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.setAttribute("class", "segments");
  svg.setAttribute("viewBox", viewBox.join(" "));
  for (const [x1, y1, x2, y2] of segments) {
    const tick = [(y1 - y2) / 4, (x2 - x1) / 4];
    const drawTick = (x, y) => `M${x - tick[0]} ${y - tick[1]}L${x + tick[0]} ${y + tick[1]}`;
    const path = svg.appendChild(document.createElementNS(SVG_NAMESPACE, "path"));
    path.setAttribute("d", `M${x1} ${y1}L${x2} ${y2}${drawTick(x1, y1)}${drawTick(x2, y2)}`);
  }
  return svg;
}

export class Viewer {
  #frame;
  #handlers;
  #stage = createElement("div", "stage");
  #overlay = createElement("div", "overlay");
  #annotations = createElement("div", "");
  #size = [1, 1];
  #zoom = 1;
  #offset = [0, 0]; // of the image's corner in the frame, in screen px

  /** `handlers.onDraw` gets a box that was dragged out, and the optional `handlers.onClick` a point. */
  constructor(frame, handlers) {
    this.#frame = frame;
    this.#handlers = handlers;
    frame.append(this.#stage);
    frame.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    frame.addEventListener("pointerdown", (event) => this.#handleDrag(event));
    new ResizeObserver(() => this.fitImage()).observe(frame);
  }

  /** Whether a drag draws a box and Shift-drag pans, rather than the reverse. */
  get isDrawing() {
    return this.#frame.classList.contains("drawing");
  }

  set isDrawing(value) {
    this.#frame.classList.toggle("drawing", value);
  }

  showImage(image, width, height) {
    this.#size = [width, height];
    this.#stage.replaceChildren(image, this.#overlay, this.#annotations);
    this.fitImage();
  }

  /** Blinks the image at `url` over the main one; with no `url`, stops. */
  setOverlay(url) {
    this.#overlay.replaceChildren(...(url ? [createImage(url)] : []));
  }

  createBox(box, className, ...children) {
    return positionElement(createElement("div", `box ${className}`, ...children), box, ...this.#size);
  }

  setAnnotations(elements) {
    this.#annotations.replaceChildren(...elements);
  }

  fitImage() {
    this.#centerBox([0, 0, ...this.#size], this.#fitZoom);
  }

  zoomToBox(box) {
    const side = Math.max(box[2] - box[0], box[3] - box[1]);
    this.#centerBox(box, this.#clampZoom((ZOOMED_BOX_FRACTION * this.#frame.clientHeight) / side));
  }

  /** Pans only if `box` is out of view. */
  revealBox(box) {
    const [left, top, right, bottom] = box.map((value, index) => value * this.#zoom + this.#offset[index % 2]);
    const { clientWidth, clientHeight } = this.#frame;
    if (left < 0 || top < 0 || right > clientWidth || bottom > clientHeight) this.#centerBox(box, this.#zoom);
  }

  get #fitZoom() {
    const { clientWidth, clientHeight } = this.#frame;
    return Math.min((clientWidth - FIT_MARGIN_PX) / this.#size[0], (clientHeight - FIT_MARGIN_PX) / this.#size[1]);
  }

  #clampZoom(zoom) {
    return Math.max(Math.min(zoom, MAX_ZOOM), this.#fitZoom);
  }

  #centerBox([x1, y1, x2, y2], zoom) {
    this.#alignPoints([(x1 + x2) / 2, (y1 + y2) / 2], [this.#frame.clientWidth / 2, this.#frame.clientHeight / 2], zoom);
  }

  /** Sets the zoom, and pans so that `imagePoint` lies at `framePoint`. */
  #alignPoints(imagePoint, framePoint, zoom) {
    this.#zoom = zoom;
    this.#offset = framePoint.map((value, axis) => value - imagePoint[axis] * zoom);
    const [left, top, width, height] = [...this.#offset, ...this.#size.map((side) => side * zoom)].map((px) => `${px}px`);
    Object.assign(this.#stage.style, { left, top, width, height });
  }

  #getFramePoint(event) {
    const { left, top } = this.#frame.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #getImagePoint(event) {
    return this.#getFramePoint(event).map((value, axis) => (value - this.#offset[axis]) / this.#zoom);
  }

  #handleWheel(event) {
    event.preventDefault();
    const zoom = this.#clampZoom(this.#zoom * Math.exp(-event.deltaY / WHEEL_PX_PER_E_FOLD));
    this.#alignPoints(this.#getImagePoint(event), this.#getFramePoint(event), zoom);
  }

  #computeBox(start, end) {
    const clamp = (value, axis) => Math.round(Math.min(Math.max(value, 0), this.#size[axis]));
    return [Math.min, Math.max].flatMap((select) => [0, 1].map((axis) => clamp(select(start[axis], end[axis]), axis)));
  }

  #handleDrag(downEvent) {
    if (downEvent.button !== 0 || downEvent.target.closest("button")) return;
    const frame = this.#frame;
    const start = this.#getImagePoint(downEvent);
    const isDrawing = this.isDrawing !== downEvent.shiftKey;
    const draft = createElement("div", "box draft");
    frame.setPointerCapture(downEvent.pointerId);
    frame.onpointermove = (event) => {
      if (!isDrawing) return this.#alignPoints(start, this.#getFramePoint(event), this.#zoom);
      this.#stage.append(positionElement(draft, this.#computeBox(start, this.#getImagePoint(event)), ...this.#size));
    };
    frame.onpointerup = frame.onpointercancel = (event) => {
      frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
      draft.remove();
      if (event.type === "pointercancel") return;
      const box = this.#computeBox(start, this.#getImagePoint(event));
      const distance = Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY);
      if (distance < MIN_DRAG_PX) this.#handlers.onClick?.(box.slice(0, 2));
      else if (isDrawing && box[0] < box[2] && box[1] < box[3]) this.#handlers.onDraw(box);
    };
  }
}
