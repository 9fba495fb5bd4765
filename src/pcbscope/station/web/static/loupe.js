// An enlarged region of the board, beside the same region of the reference.
import { findElement } from "./page.js";
import { createImage, createSegmentLayer, positionElement } from "./viewer.js";

const MAX_CACHED_CROPS = 40;
const MIN_SPAN_PX = 64;
const SPAN_PER_BOX_SIDE = 2.2;
const loupe = findElement("#loupe");
const boardPane = findElement("#board-pane");
const referencePane = findElement("#reference-pane");
const cropCache = new Map(); // by URL, oldest first
let latestRequestId = 0;

function computeWindow([x1, y1, x2, y2], spanFactor = SPAN_PER_BOX_SIDE) {
  return { x: (x1 + x2) / 2, y: (y1 + y2) / 2, span: Math.max(spanFactor * Math.max(x2 - x1, y2 - y1), MIN_SPAN_PX) };
}

function loadCrop(board, cropWindow, source) {
  const url = `/api/inspections/${board.id}/crop?${new URLSearchParams({ ...cropWindow, source })}`;
  if (!cropCache.has(url)) {
    const image = createImage(url);
    const handleError = () => {
      cropCache.delete(url);
      throw new Error(`The ${source}'s image could not be loaded. Select the call to try again.`);
    };
    cropCache.set(url, image.decode().then(() => image, handleError));
    if (cropCache.size > MAX_CACHED_CROPS) cropCache.delete(cropCache.keys().next().value);
  }
  return cropCache.get(url);
}

function loadCropPair(board, cropWindow) {
  const reference = board.copies.length ? loadCrop(board, cropWindow, "reference") : null;
  return Promise.all([loadCrop(board, cropWindow, "board"), reference]);
}

/** A second <img> with the same URL would be fetched again. */
function copyImage(image) {
  const canvas = Object.assign(document.createElement("canvas"), { width: image.naturalWidth, height: image.naturalHeight });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return canvas;
}

/** Fetches the crops of `calls`, so that each shows at once. `showRegion` retries a failure and reports it. */
export function preloadCalls(board, calls) {
  for (const call of calls) loadCropPair(board, computeWindow(call.box)).catch(() => {});
}

/** Whether the selection is on the screen. Until then, a key would decide on something that nobody has seen. */
export const isLoupeReady = () => loupe.ariaBusy === "false";

/** Shows `box` with its optional measurement `segment`. Without a box, shows the first board instance whole. */
export async function showRegion(board, box, segment) {
  const requestId = ++latestRequestId;
  loupe.ariaBusy = "true";
  for (const pane of [boardPane, referencePane]) {
    findElement(".images", pane).replaceChildren();
    findElement(".frame", pane).hidden = !box;
  }
  findElement("figcaption", referencePane).textContent = board.copies.length ? "Reference" : "No reference";
  const cropWindow = box ? computeWindow(box) : computeWindow(board.copies[0]?.box ?? [0, 0, board.width, board.height], 1);
  const [boardImage, referenceImage] = board.reason ? [] : await loadCropPair(board, cropWindow);
  if (requestId !== latestRequestId) return;
  const { x, y, span } = cropWindow;
  const origin = [x - span / 2, y - span / 2];
  if (box) {
    const boxInWindow = box.map((value, index) => value - origin[index % 2]);
    for (const frame of loupe.querySelectorAll(".frame")) positionElement(frame, boxInWindow, span, span);
  }
  const boardLayers = [
    boardImage,
    referenceImage && copyImage(referenceImage),
    segment && createSegmentLayer([segment], [...origin, span, span]),
  ];
  findElement(".images", boardPane).append(...boardLayers.filter(Boolean));
  if (referenceImage) findElement(".images", referencePane).append(referenceImage);
  loupe.ariaBusy = "false";
}

export function setLoupeBlinking(isBlinking) {
  loupe.classList.toggle("blinking", isBlinking);
  findElement("figcaption", boardPane).textContent = isBlinking ? "Board ⇄ reference" : "Board";
}
