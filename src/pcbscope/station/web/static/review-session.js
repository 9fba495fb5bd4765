// Claims boards for this page, so that two reviewers are not given the same one.
import { createRandomId, fetchJson } from "./page.js";

// Not stored, since a duplicated tab would inherit it. Leaving the page releases the claim.
const path = `/review-sessions/${createRandomId()}`;
const lotId = Number(new URLSearchParams(location.search).get("lot_id")) || null;
let lastRequest = Promise.resolve();

/** Requests run in order, or a late renewal would move the claim back to the previous board. */
function sendInOrder(method, suffix, body) {
  const request = lastRequest.then(() => fetchJson(method, path + suffix, { ...body, lot_id: lotId }));
  lastRequest = request.catch(() => {});
  return request;
}

/** Resolves to the id of the next waiting board after `afterId`, or to null. */
export async function claimNextBoard(reviewer, afterId) {
  return (await sendInOrder("POST", "/next", { reviewer, after: afterId })).inspection_id;
}

/** Resolves to `{ other_reviewers, next_id, waiting_count }`. */
export function renewClaim(reviewer, inspectionId) {
  return sendInOrder("PUT", "", { reviewer, inspection_id: inspectionId });
}

addEventListener("pagehide", () => fetch(`/api${path}`, { method: "DELETE", keepalive: true }).catch(() => {}));
