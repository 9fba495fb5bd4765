// The name that is stored with each decision, and signing out. The browser remembers the name.
import { findElement } from "./page.js";

const STORAGE_KEY = "pcbscope.reviewer";
const dialog = findElement("#reviewer-dialog");
const nameInput = findElement("input", dialog);
const nameButton = findElement("#reviewer");
const signOutForm = findElement("#sign-out");
let reviewer = localStorage.getItem(STORAGE_KEY);

function renderHeader() {
  nameButton.textContent = reviewer ?? "Who is reviewing?";
  signOutForm.hidden = !reviewer && !("hasToken" in signOutForm.dataset);
}

function openDialog() {
  nameInput.value = reviewer ?? "";
  dialog.showModal();
}

export const getReviewer = () => reviewer;

/** Resolves to the name, after asking for it if there is none; to null if the user declines. */
export async function requireReviewer() {
  if (!reviewer) {
    openDialog();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  }
  return reviewer;
}

nameButton.addEventListener("click", openDialog);
findElement("form", dialog).addEventListener("submit", () => {
  reviewer = nameInput.value.trim().normalize(); // as the station stores it
  localStorage.setItem(STORAGE_KEY, reviewer);
  renderHeader();
});
dialog.addEventListener("close", () => document.activeElement.blur()); // otherwise Enter would open it again
signOutForm.addEventListener("submit", () => localStorage.removeItem(STORAGE_KEY));
addEventListener("storage", ({ key }) => {
  if (key === STORAGE_KEY && localStorage.getItem(STORAGE_KEY) === null) {
    reviewer = null; // signed out in another tab
    renderHeader();
  }
});
renderHeader();
