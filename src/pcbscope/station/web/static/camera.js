// The live view of a USB camera with setup advice, the capture key, and input from a barcode scanner.
import {
  createElement,
  createLink,
  createStatus,
  fetchJson,
  findElement,
  handleClick,
  reportError,
  startPolling,
} from "./page.js";

const CAPTURE_KEY = "F2"; // no barcode contains it
const ADVICE_INTERVAL_MS = 1500;
const MAX_RESOLUTION_PX = 16_384; // the browser selects the camera's nearest mode, which is its largest
const MAX_SCANNER_KEY_GAP_MS = 60; // a person types more slowly
const MIN_BARCODE_LENGTH = 3;
const DEVICE_KEY = "pcbscope.camera";
const panel = findElement("#camera");
const video = findElement("video", panel);
const deviceSelect = findElement("select", panel);
const toggleButton = findElement("#toggle-camera");
const captureButton = findElement("#capture");
let lastKeyTime = 0;
let valueBeforeBurst = ""; // of the focused field, before the current run of fast keys

const isRunning = () => video.srcObject !== null;

async function startCamera() {
  if (!navigator.mediaDevices) {
    throw new Error("A browser allows a camera only on localhost or over HTTPS. Open the station at such an address.");
  }
  const constraints = {
    deviceId: localStorage.getItem(DEVICE_KEY) ?? undefined,
    width: { ideal: MAX_RESOLUTION_PX },
    height: { ideal: MAX_RESOLUTION_PX },
    resizeMode: "none",
  };
  video.srcObject = await navigator.mediaDevices.getUserMedia({ video: constraints }).catch((error) => {
    throw new Error(`The camera cannot be opened: ${error.message}`);
  });
  const [track] = video.srcObject.getVideoTracks();
  track.addEventListener("ended", () => {
    stopCamera();
    reportError(new Error("The camera was disconnected."));
  });
  panel.hidden = false;
  toggleButton.textContent = "Stop camera";
  await video.play();
  findElement("#resolution").textContent = `${video.videoWidth} × ${video.videoHeight} px`;
  const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
  deviceSelect.replaceChildren(...cameras.map(({ label, deviceId }) => new Option(label, deviceId)));
  deviceSelect.value = track.getSettings().deviceId;
}

function stopCamera() {
  for (const track of video.srcObject?.getTracks() ?? []) track.stop();
  video.srcObject = null;
  panel.hidden = true;
  toggleButton.textContent = "Start camera";
}

/** Encodes the current frame at the camera's resolution. Only quality 1 keeps the full color resolution. */
async function captureFrame() {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  // The station takes no serial from this name.
  return new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 1 })], "capture.jpg");
}

function showAdvice(status, title, lines) {
  const list = createElement("ul", "", ...lines.map((line) => createElement("li", "", line)));
  findElement("#advice").className = `notice ${status}`;
  findElement("#advice").replaceChildren(createElement("strong", "", title), list);
}

async function updateAdvice(form) {
  if (!isRunning() || captureButton.disabled) return;
  if (!form.elements.product.value) return showAdvice("warning", "No advice", ["Select a product that has a reference."]);
  const fields = new FormData();
  for (const name of ["product", "side"]) fields.set(name, form.elements[name].value);
  fields.set("image", await captureFrame());
  try {
    const { is_acceptable: isAcceptable, advice } = await fetchJson("POST", "/diagnoses", fields);
    showAdvice(isAcceptable ? "good" : "warning", isAcceptable ? "Ready to capture" : "Adjust the setup", advice);
  } catch (error) {
    showAdvice("warning", "No advice", [error.message]);
  }
}

async function captureBoard(form, uploadImage) {
  const { product, serial } = form.elements;
  if (!product.reportValidity()) return;
  const fields = new FormData(form);
  const name = serial.value.trim() || "Capture";
  const result = findElement("#capture-result");
  serial.value = ""; // the next board may be scanned during the inspection
  serial.focus();
  result.replaceChildren(`Inspecting ${name}…`);
  try {
    const { inspection, isNew } = await uploadImage(fields, await captureFrame());
    const note = isNew ? inspection.reason : "This frame was stored before; the camera may be frozen.";
    result.replaceChildren(createLink(`/review/${inspection.id}`, name), createStatus(inspection.verdict), note ?? "");
  } catch (error) {
    result.replaceChildren();
    serial.value ||= fields.get("serial");
    throw new Error(`${name} ${error.status ? "was not" : "may not have been"} stored: ${error.message}`);
  }
}

/** Moves a barcode that was appended to the text of `input`, such as a lot that was just typed, to `serialInput`. */
function moveBarcode(input, serialInput) {
  const barcode = input.value.slice(valueBeforeBurst.length);
  if (!valueBeforeBurst || !input.value.startsWith(valueBeforeBurst) || barcode.length < MIN_BARCODE_LENGTH) return;
  input.value = valueBeforeBurst;
  serialInput.value = barcode;
  input.dispatchEvent(new Event("input", { bubbles: true }));
}

/** A barcode scanner types its code, then Enter or Tab. The code goes to `serialInput`, unless an empty field has focus. */
function handleScannerKey(event, serialInput) {
  const isInTextField = event.target.matches('input:not([type="file"])');
  const isInBurst = event.timeStamp - lastKeyTime < MAX_SCANNER_KEY_GAP_MS;
  lastKeyTime = event.timeStamp;
  if (!isInBurst) valueBeforeBurst = event.target.value;
  const isEndOfInput = event.key === "Enter" || (event.key === "Tab" && isInBurst && !event.shiftKey && !event.repeat);
  if (isEndOfInput && isInTextField && event.target.form === serialInput.form) {
    event.preventDefault(); // Enter would submit the file upload
    if (event.target !== serialInput) moveBarcode(event.target, serialInput);
    serialInput.focus();
    serialInput.select(); // the next code replaces this one
  } else if (/^\S$/u.test(event.key) && !isInTextField && !event.ctrlKey && !event.metaKey) {
    serialInput.focus();
    serialInput.select();
  }
}

/** `form` holds the board's identity. `uploadImage(fields, file)` resolves to `{ inspection, isNew }`. */
export function initializeCamera(form, uploadImage) {
  handleClick(toggleButton, async () => {
    if (isRunning()) return stopCamera();
    await startCamera();
    form.elements.serial.focus();
  });
  handleClick(captureButton, () => captureBoard(form, uploadImage));
  deviceSelect.addEventListener("change", () => {
    localStorage.setItem(DEVICE_KEY, deviceSelect.value);
    stopCamera();
    startCamera().catch(reportError);
  });
  addEventListener("keydown", (event) => {
    if (!isRunning() || findElement("dialog[open]")) return;
    if (event.key !== CAPTURE_KEY) return handleScannerKey(event, form.elements.serial);
    event.preventDefault();
    if (event.repeat) return;
    if (captureButton.disabled) reportError(new Error("Not captured: the previous board is still being inspected."));
    else captureButton.click();
  });
  startPolling(() => updateAdvice(form), ADVICE_INTERVAL_MS);
}
