// The Boards page: the upload form above the list of inspections.
import { initializeCamera } from "./camera.js";
import {
  confirmUnloadWhile,
  findElement,
  formatCount,
  handleSubmit,
  refreshElements,
  sendRequest,
  showError,
  startPolling,
} from "./page.js";

const POLL_INTERVAL_MS = 4000;
const CREATED = 201;
const FIELDS_KEY = "pcbscope.upload.fields";
const UNSENT_KEY = "pcbscope.upload.unsent";
const REMEMBERED_FIELDS = ["product", "lot", "side"];
const form = findElement("#upload");
const progress = findElement("#progress");
let activeUploadCount = 0;

const refreshList = () => refreshElements(["#heading", "#problems", "#list"]);

/** Each tab keeps its own fields, and a new tab starts with the latest ones. */
function saveFields() {
  const values = JSON.stringify(Object.fromEntries(REMEMBERED_FIELDS.map((name) => [name, form.elements[name].value])));
  for (const storage of [sessionStorage, localStorage]) storage.setItem(FIELDS_KEY, values);
}

function restoreFields() {
  const values = JSON.parse(sessionStorage.getItem(FIELDS_KEY) ?? localStorage.getItem(FIELDS_KEY)) ?? {};
  for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
  if (form.elements.product.selectedIndex < 0) {
    showError(`The product ${values.product} was renamed or retired. Select a product.`);
    form.elements.product.setCustomValidity("Select a product.");
  }
}

function reportUnsentFiles() {
  const names = JSON.parse(sessionStorage.getItem(UNSENT_KEY)) ?? [];
  sessionStorage.removeItem(UNSENT_KEY);
  if (names.length) {
    showError(`The last upload did not finish for ${names.join(", ")}. Send the batch again; no file is stored twice.`);
  }
}

/** Uploads `image` under the identity in `fields`. Returns the inspection, and whether it is new. */
async function uploadImage(fields, image) {
  fields.set("image", image);
  fields.set("skip_duplicate", "true");
  activeUploadCount++;
  const { status, data } = await sendRequest("POST", "/inspections", fields).finally(() => activeUploadCount--);
  return { inspection: data, isNew: status === CREATED };
}

function showProgress(text, completedCount, totalCount) {
  progress.hidden = false;
  findElement("span", progress).textContent = text;
  Object.assign(findElement("progress", progress), { max: totalCount, value: completedCount });
}

async function uploadBatch(fields) {
  const images = fields.getAll("image");
  if (images.length > 1 && fields.get("serial").trim()) {
    throw new Error("Several images under one serial would count as rescans of one board. Clear the serial.");
  }
  const failures = [];
  const unconfirmed = new Set(images);
  const saveUnconfirmed = () => sessionStorage.setItem(UNSENT_KEY, JSON.stringify([...unconfirmed].map(({ name }) => name)));
  let duplicateCount = 0;
  saveUnconfirmed();
  for (const [index, image] of images.entries()) {
    showProgress(`Inspecting ${image.name}, ${index + 1} of ${images.length}…`, index, images.length);
    try {
      if (!(await uploadImage(fields, image)).isNew) duplicateCount++;
      unconfirmed.delete(image);
      saveUnconfirmed();
    } catch (error) {
      failures.push(`${image.name} ${error.status ? "was not" : "may not have been"} stored: ${error.message}`);
    }
  }
  await refreshList();
  const duplicates = duplicateCount ? ` ${formatCount(duplicateCount, "file")} had been stored before.` : "";
  const storedCount = images.length - failures.length;
  showProgress(`Stored ${storedCount} of ${images.length}.${duplicates}`, storedCount, images.length);
  if (failures.length) throw new Error([...failures, "Press Inspect to retry; no file is stored twice."].join("\n"));
  form.elements.image.value = "";
  form.elements.serial.value = "";
}

restoreFields();
reportUnsentFiles();
form.elements.product.addEventListener("input", ({ target }) => target.setCustomValidity(""));
form.addEventListener("input", saveFields);
handleSubmit(form, uploadBatch);
confirmUnloadWhile(() => activeUploadCount > 0);
initializeCamera(form, (fields, image) => uploadImage(fields, image).finally(refreshList));
startPolling(refreshList, POLL_INTERVAL_MS);
