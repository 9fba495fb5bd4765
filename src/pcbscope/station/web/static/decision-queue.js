// Sends decisions in order and in the background, so that the next call never waits for the disk.
import { RETRY_DELAY_MS, createRandomId, fetchJson, setOffline, waitFor } from "./page.js";

const UNDO_STACK_KEY = "pcbscope.review.undo";
const MAX_UNDO_DEPTH = 500;

// This tab's decisions, as { inspectionId, requestId, reviewer }. They survive a reload.
const readUndoStack = () => JSON.parse(sessionStorage.getItem(UNDO_STACK_KEY)) ?? [];
const writeUndoStack = (stack) => sessionStorage.setItem(UNDO_STACK_KEY, JSON.stringify(stack.slice(-MAX_UNDO_DEPTH)));

export const fetchInspection = (inspectionId) => fetchJson("GET", `/inspections/${inspectionId}`);

/** Resolves to the updated inspection. Without a response it retries, which `request_id` makes safe. */
export async function postDecision(inspectionId, decision) {
  const requestId = createRandomId();
  if (decision.action !== "undo") {
    writeUndoStack([...readUndoStack(), { inspectionId, requestId, reviewer: decision.reviewer }]);
  }
  try {
    for (;;) {
      try {
        return await fetchJson("POST", `/inspections/${inspectionId}/decisions`, { ...decision, request_id: requestId });
      } catch (error) {
        if (error.status) throw error;
      }
      const inspection = await fetchInspection(inspectionId).catch(() => null);
      if (inspection?.decisions.some((stored) => stored.request_id === requestId)) return inspection;
      setOffline(true);
      await waitFor(RETRY_DELAY_MS);
    }
  } finally {
    setOffline(false);
  }
}

function listActiveDecisions({ decisions }) {
  const undoneIds = new Set(decisions.map((decision) => decision.undoes));
  return decisions.filter((decision) => decision.action !== "undo" && !undoneIds.has(decision.id));
}

/**
 * Finds the latest decision in force that `reviewer` made in this tab, or else on the inspection `current`.
 * Resolves to `{ inspectionId, decision }`, or to null.
 */
export async function findDecisionToUndo(reviewer, current) {
  for (const entry of readUndoStack().filter((entry) => entry.reviewer === reviewer).reverse()) {
    const inspection = await fetchInspection(entry.inspectionId).catch((error) => {
      if (error.status !== 404) throw error;
    });
    const candidates = inspection && !inspection.voided ? listActiveDecisions(inspection) : [];
    const decision = candidates.find((candidate) => candidate.request_id === entry.requestId);
    if (decision) return { inspectionId: inspection.id, decision };
    writeUndoStack(readUndoStack().filter(({ requestId }) => requestId !== entry.requestId));
  }
  const decision = current && listActiveDecisions(current).findLast((candidate) => candidate.reviewer === reviewer);
  return decision ? { inspectionId: current.id, decision } : null;
}

export class DecisionQueue {
  #pending = [];
  #completion = Promise.resolve(true);
  #handlers;

  /**
   * `handlers.onSaved` gets the inspection once the queue is empty. `handlers.onRefused` gets the error, the dropped
   * decisions (the refused one and those behind it), and the newest known state of the inspection, if any.
   */
  constructor(handlers) {
    this.#handlers = handlers;
  }

  get isBusy() {
    return this.#pending.length > 0;
  }

  /** Resolves when nothing is left to send: to false if a decision has just been refused. */
  waitUntilEmpty() {
    return this.isBusy ? this.#completion : Promise.resolve(true);
  }

  addDecision(inspectionId, decision) {
    if (this.#pending.push({ inspectionId, decision }) === 1) this.#completion = this.#sendAll();
  }

  async #sendAll() {
    let inspection;
    try {
      while (this.isBusy) {
        inspection = await postDecision(this.#pending[0].inspectionId, this.#pending[0].decision);
        this.#pending.shift();
      }
    } catch (error) {
      const current = await fetchInspection(this.#pending[0].inspectionId).catch(() => inspection);
      this.#handlers.onRefused(error, this.#pending.splice(0).map(({ decision }) => decision), current);
      return false;
    }
    this.#handlers.onSaved(inspection);
    return true;
  }
}
