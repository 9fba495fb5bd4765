// Helpers that the pages share. Text only ever enters a page as text, never as HTML.

const TOO_MANY_REQUESTS = 429;
const GATEWAY_STATUSES = [502, 504];
export const RETRY_DELAY_MS = 1000;

export const findElement = (selector, parent = document) => parent.querySelector(selector);

export const formatIdentifier = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const waitFor = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** `crypto.randomUUID` is missing on plain HTTP. */
export const createRandomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

export const createLink = (href, text) => Object.assign(createElement("a", "", text), { href });

export const createStatus = (value) => createElement("span", `status ${value}`, formatIdentifier(value));

/**
 * Sends a FormData `body` as it is and any other as JSON, and waits while the upload queue is full.
 * Returns `{ status, data }`. An error has the station's message and `status`; without one, the outcome is unknown.
 */
export async function sendRequest(method, path, body, options = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const content = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  const response = await fetch(`/api${path}`, { method, ...content, ...options }).catch(() => null);
  const data = await response?.json().catch(() => undefined);
  if (!response || GATEWAY_STATUSES.includes(response.status) || (response.ok && data === undefined)) {
    throw new Error("the station does not answer");
  }
  if (response.ok) return { status: response.status, data };
  if (response.status === TOO_MANY_REQUESTS) {
    await waitFor(RETRY_DELAY_MS);
    return sendRequest(method, path, body, options);
  }
  throw Object.assign(new Error(data?.detail ?? `the station answered ${response.status}`), { status: response.status });
}

/** Like `sendRequest`, but returns only the data. */
export const fetchJson = async (...args) => (await sendRequest(...args)).data;

/** The message stays until it is dismissed or `clearError` is called. */
export function showError(message) {
  findElement("#error span").textContent = message.charAt(0).toUpperCase() + message.slice(1);
  findElement("#error button").onclick = clearError;
  findElement("#error").hidden = false;
}

export function clearError() {
  findElement("#error").hidden = true;
}

export const reportError = (error) => showError(error.message);

/** Runs `action` with `button` disabled and showing a spinner, and reports its error. */
export async function runWithProgress(button, action) {
  clearError();
  button.disabled = true;
  button.ariaBusy = "true";
  await action().catch(reportError);
  button.disabled = false;
  button.ariaBusy = "false";
}

/** `onSubmit` gets the form's FormData. */
export function handleSubmit(form, onSubmit) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runWithProgress(findElement('button:not([type="button"])', form), () => onSubmit(new FormData(form)));
  });
}

export function handleClick(button, onClick) {
  button?.addEventListener("click", () => runWithProgress(button, onClick));
}

/** The browser asks before it leaves the page while `hasUnsavedWork()` is true. */
export function confirmUnloadWhile(hasUnsavedWork) {
  addEventListener("beforeunload", (event) => {
    if (hasUnsavedWork()) event.preventDefault();
  });
}

export function setOffline(isOffline) {
  findElement("#offline").hidden = !isOffline;
}

/** Replaces the elements that `selectors` match by those of a fresh copy of the page. */
export async function refreshElements(selectors) {
  const response = await fetch(location.href).catch(() => null);
  setOffline(!response?.ok);
  if (!response?.ok) return;
  const freshPage = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const selector of selectors) {
    const current = findElement(selector);
    const fresh = findElement(selector, freshPage);
    if (!current.isEqualNode(fresh)) current.replaceWith(fresh);
  }
}

/** Calls `poll` every `intervalMs` while the page is visible. Calls never overlap. */
export async function startPolling(poll, intervalMs) {
  for (;;) {
    await waitFor(intervalMs);
    if (!document.hidden) await poll().catch(console.warn);
  }
}
