// A product's settings and references. A change that another page has made is never overwritten unseen.
import { confirmUnloadWhile, fetchJson, findElement, handleClick, handleSubmit, refreshElements } from "./page.js";
import { initializeReinspection } from "./reinspection.js";
import { ZoneEditor, waitForZones } from "./zone-editor.js";

const SIDES = ["top", "bottom"];
const readRenderedProduct = () => JSON.parse(findElement("#references").dataset.product);
const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);
const settingsForm = findElement("#settings");
const { id: productId, name: productName, retired: isRetired } = readRenderedProduct();
const path = `/products/${productId}`;
const seenSettings = flattenSettings(readRenderedProduct());
let initialFields = readSettingsForm();
let zoneEditors = {};

function flattenSettings({ name, setup: { model, dpi, stage, boards, limits } }) {
  return { name, model, dpi, stage, boards, ...limits };
}

function readSettingsForm() {
  const values = {};
  for (const field of settingsForm.querySelectorAll("[name]")) {
    const isNumeric = field.type === "number" || field.name === "ipc_class";
    values[field.name] = field.value === "" ? null : isNumeric ? Number(field.value) : field.value;
  }
  return values;
}

const listEditedFields = () => Object.entries(readSettingsForm()).filter(([name, value]) => value !== initialFields[name]);

/** Resolves to the current revision, unless someone else has changed one of the settings `names`. */
async function checkSettings(names) {
  const product = await fetchJson("GET", path);
  const current = flattenSettings(product);
  const conflicts = names.filter((name) => !isEqual(current[name], seenSettings[name]));
  if (!conflicts.length) return product.revision;
  for (const name of conflicts) seenSettings[name] = current[name];
  const changes = conflicts.map((name) => `${name.replaceAll("_", " ")} to ${current[name]?.name ?? current[name] ?? "none"}`);
  throw new Error(`Not saved: someone else has set ${changes.join(", and ")}. Save again to overwrite that.`);
}

async function saveSettings(fields) {
  await waitForZones();
  const { file: modelFile, ...edits } = Object.fromEntries(listEditedFields());
  let revision = await checkSettings([...Object.keys(edits), ...(modelFile ? ["model"] : [])]);
  if (modelFile) {
    const product = await fetchJson("PUT", `${path}/model?revision=${revision}`, fields);
    seenSettings.model = product.setup.model;
    revision = product.revision;
    delete edits.model;
  }
  const changes = { limits: {}, revision };
  for (const [name, value] of Object.entries(edits)) {
    (settingsForm.elements[name].closest("#limits") ? changes.limits : changes)[name] = value;
  }
  await fetchJson("PATCH", path, changes);
  initialFields = readSettingsForm();
  location.reload();
}

async function reloadReferences() {
  await refreshElements(["#references"]);
  initializeReferences();
}

/** Sends a request that replaces or removes the references of `sides`, unless someone else has changed them. */
async function replaceReferences(sides, method, suffix, body) {
  await waitForZones();
  const { revision, setup } = await fetchJson("GET", path);
  if (sides.some((side) => !isEqual(setup.references[side], zoneEditors[side]?.artwork))) {
    await reloadReferences();
    throw new Error("Not changed: someone else has changed this reference. It is now shown as it is.");
  }
  const action = method === "DELETE" ? "Remove" : "Replace";
  const hasReference = sides.some((side) => setup.references[side]);
  if (hasReference && !confirm(`${action} the reference, with its ignore zones and added boards?`)) return;
  await fetchJson(method, `${path}${suffix}?revision=${revision}`, body);
  await reloadReferences();
}

function initializeSide(side, artwork) {
  const section = findElement(`[data-side="${side}"]`);
  if (artwork) zoneEditors[side] = new ZoneEditor(section, `${path}/${side}`, artwork);
  handleSubmit(findElement("form", section), (fields) => {
    if (!fields.get("drill").name) fields.delete("drill");
    return replaceReferences([side], "PUT", `/${side}/reference`, fields);
  });
  handleClick(findElement(".remove", section), () => replaceReferences([side], "DELETE", `/${side}/reference`));
  for (const button of section.querySelectorAll("[data-capture]")) {
    handleClick(button, async () => {
      await fetchJson("DELETE", `${path}/${side}/captures/${button.dataset.capture}`);
      await reloadReferences();
    });
  }
}

function initializeReferences() {
  const container = findElement("#references");
  if ("isInitialized" in container.dataset) return; // the refresh failed
  container.dataset.isInitialized = "";
  const { references } = readRenderedProduct().setup;
  zoneEditors = {};
  for (const side of SIDES) initializeSide(side, references[side]);
  handleSubmit(findElement("#zip"), (fields) => replaceReferences(SIDES, "PUT", "/reference", fields));
  initializeReinspection(productName);
}

handleSubmit(settingsForm, saveSettings);
handleClick(findElement("#retire"), async () => {
  await fetchJson("PATCH", path, { retired: !isRetired });
  location.reload();
});
confirmUnloadWhile(() => listEditedFields().length > 0);
initializeReferences();
