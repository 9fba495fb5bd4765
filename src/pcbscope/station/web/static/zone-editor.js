// Draws and removes one side's ignore zones.
import { confirmUnloadWhile, createElement, fetchJson, findElement, formatCount, showError } from "./page.js";
import { Viewer, createImage } from "./viewer.js";

const activeRequests = new Set();
confirmUnloadWhile(() => activeRequests.size > 0);

export const waitForZones = () => Promise.all(activeRequests);

export class ZoneEditor {
  #section;
  #path;
  #viewer;
  #revision = 0;
  #pendingAdditions = new Set();
  #pendingRemovals = new Set();
  artwork; // as the station last sent it

  /** `section` shows `artwork`, the reference at the API path `path`. */
  constructor(section, path, artwork) {
    this.#section = section;
    this.#path = path;
    this.artwork = artwork;
    this.#viewer = new Viewer(findElement(".viewer", section), { onDraw: (box) => this.#saveChange("add", box) });
    this.#viewer.isDrawing = true;
    this.#viewer.showImage(createImage(`/api${path}/picture`), ...artwork.size);
    this.#renderZones();
  }

  /** Each request names one zone, so another page's zones stay, and `keepalive` completes it if this page is left. */
  async #saveChange(operation, box) {
    const pending = operation === "add" ? this.#pendingAdditions : this.#pendingRemovals;
    const body = { reference_sha256: this.artwork.file.sha256, [operation]: [box] };
    const request = fetchJson("PATCH", `${this.#path}/zones`, body, { keepalive: true }).then(
      (product) => this.#applyResponse(product),
      (error) => showError(`The zone was not changed: ${error.message}`),
    );
    pending.add(box);
    activeRequests.add(request);
    this.#renderZones();
    await request;
    pending.delete(box);
    activeRequests.delete(request);
    this.#renderZones();
  }

  #applyResponse({ revision, setup }) {
    if (revision < this.#revision) return; // responses may arrive out of order
    this.#revision = revision;
    this.artwork = setup.references[this.artwork.side];
  }

  #renderZones() {
    const saved = this.artwork.ignore.map((box) => {
      const button = Object.assign(createElement("button", "tag", "✕"), { type: "button", ariaLabel: "Remove this zone" });
      button.disabled = this.#pendingRemovals.has(box);
      button.onclick = () => this.#saveChange("remove", box);
      return this.#viewer.createBox(box, "area", button);
    });
    const drafts = [...this.#pendingAdditions].map((box) => this.#viewer.createBox(box, "draft"));
    this.#viewer.setAnnotations([...saved, ...drafts]);
    const pendingCount = this.#pendingAdditions.size + this.#pendingRemovals.size;
    const status = pendingCount ? `Saving ${formatCount(pendingCount, "change")}…` : `${formatCount(saved.length, "ignore zone")}.`;
    findElement(".zone-count", this.#section).textContent = status;
  }
}
