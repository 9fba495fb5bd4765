// The review page: its state, and what each key does.
import { DecisionQueue, fetchInspection, findDecisionToUndo, postDecision } from "./decision-queue.js";
import { isLoupeReady, preloadCalls, setLoupeBlinking, showRegion } from "./loupe.js";
import { clearError, confirmUnloadWhile, findElement, reportError, setOffline, showError, startPolling } from "./page.js";
import { initializeAmendments } from "./review-amendments.js";
import { claimNextBoard, renewClaim } from "./review-session.js";
import { findKeyButton, renderReview } from "./review-view.js";
import { getReviewer, requireReviewer } from "./reviewer.js";
import { Viewer, createImage } from "./viewer.js";

const POLL_INTERVAL_MS = 2000;
const PRELOADED_CALL_COUNT = 4;
const PROBE_BOARD_FRACTION = 0.02; // half the side of the region that a click enlarges
const STATE_AFTER_ACTION = { confirm: "confirmed", reclassify: "confirmed", accept: "accepted", reject: "rejected" };

const state = {
  board: null, // runs ahead of the station while decisions are being sent; null while no board is waiting
  selectedNumber: null,
  draftBox: null, // drawn, but without a class yet
  isBlinking: false,
  queue: null,
};
let savedBoard = null; // as the station last sent it
let prefetched = null; // { id, image } of the board that is likely to be next
let isBlocked = false; // while it is not clear what a key would act on

const viewer = new Viewer(findElement(".viewer"), { onDraw: startDraft, onClick: selectAtPoint });
const decisionQueue = new DecisionQueue({ onSaved: handleSaved, onRefused: handleRefused });
const renderPage = () => renderReview(state, viewer, decisionQueue.isBusy);
const findCall = (number) => state.board.calls.find((call) => call.number === number);
const listPendingCalls = (calls) => calls.filter((call) => call.state === "pending");
const createBoardImage = (board) => (board.width ? createImage(`/api/inspections/${board.id}/picture`) : "");

function setBoard(board) {
  savedBoard = board;
  state.board = structuredClone(board);
  renderPage();
}

function handleSaved(board) {
  clearError();
  setBoard(board);
}

function handleRefused(error, decisions, board) {
  const subject = decisions.length === 1 ? "The last decision was" : `The last ${decisions.length} decisions were`;
  showError(`${subject} not saved: ${error.message}`);
  setBoard(board ?? savedBoard);
  if (!state.draftBox) selectCall(findCall(decisions[0].call));
}

/** With no `call`, nothing is selected, so that no key can change a decision by accident. */
function selectCall(call) {
  state.selectedNumber = call?.number ?? null;
  state.draftBox = null;
  renderPage();
  showRegion(state.board, call?.box, state.board.defects[call?.number]?.measurement_segment).catch(reportError);
  if (call) viewer.revealBox(call.box);
  preloadCalls(state.board, listPendingAfter(call).slice(0, PRELOADED_CALL_COUNT));
}

function listPendingAfter(call) {
  const { calls } = state.board;
  const start = calls.indexOf(call) + 1;
  return listPendingCalls([...calls.slice(start), ...calls.slice(0, start)]);
}

/** Reminds the reviewer of a drawn box, which the action at hand would discard. */
function hasDraft() {
  if (state.draftBox) showError("The box that you drew has no class yet. Press its class key, or Esc to discard it.");
  return Boolean(state.draftBox);
}

function selectAtPoint([x, y]) {
  if (isBlocked || hasDraft() || state.board.reason) return;
  const call = state.board.calls.findLast(({ box }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3]);
  if (call) return selectCall(call);
  const radius = PROBE_BOARD_FRACTION * Math.max(state.board.width, state.board.height);
  state.selectedNumber = null;
  renderPage();
  showRegion(state.board, [x - radius, y - radius, x + radius, y + radius]).catch(reportError);
}

function moveSelection(step) {
  const { calls } = state.board;
  const index = calls.indexOf(findCall(state.selectedNumber));
  if (calls.length) selectCall(calls.at((index < 0 ? Math.min(step, 0) : index + step) % calls.length));
}

function setBlinking(isBlinking) {
  state.isBlinking = isBlinking;
  const isActive = isBlinking && state.board.copies.length > 0;
  viewer.setOverlay(isActive && `/api/inspections/${state.board.id}/overlay`);
  setLoupeBlinking(isActive);
  renderPage();
}

/** Shows `board`, or the idle screen if it is null. Selects the call `callNumber`, or else the first pending one. */
function openBoard(board, callNumber) {
  const query = new URLSearchParams(location.search);
  query.delete("call");
  history.replaceState(null, "", `/review${board ? `/${board.id}` : ""}${query.size ? `?${query}` : ""}`);
  const isOtherBoard = board?.id !== savedBoard?.id;
  if (isOtherBoard) state.queue = null;
  setBoard(board);
  if (!board) return;
  if (isOtherBoard) {
    viewer.showImage(prefetched?.id === board.id ? prefetched.image : createBoardImage(board), board.width ?? 1, board.height ?? 1);
    setBlinking(state.isBlinking);
  }
  selectCall(findCall(callNumber) ?? listPendingCalls(state.board.calls)[0]);
  updateQueue().catch(console.warn); // the next poll retries
}

async function updateQueue() {
  const { id } = savedBoard;
  if (!getReviewer()) return;
  const queue = await renewClaim(getReviewer(), id);
  if (id !== savedBoard?.id || JSON.stringify(queue) === JSON.stringify(state.queue)) return;
  state.queue = queue;
  renderPage();
  if (queue.next_id && queue.next_id !== prefetched?.id) {
    const next = await fetchInspection(queue.next_id);
    prefetched = { id: next.id, image: createBoardImage(next) };
    preloadCalls(next, listPendingCalls(next.calls).slice(0, 1));
  }
}

async function openNextBoard() {
  const reviewer = await requireReviewer();
  if (!reviewer) return renderPage();
  const nextId = await claimNextBoard(reviewer, savedBoard?.id);
  openBoard(nextId && (await fetchInspection(nextId)));
}

/** Shows what other reviewers have done, and opens a board once one is waiting. */
async function pollStation() {
  if (isBlocked) return;
  const shown = savedBoard;
  if (shown) {
    const [board] = await Promise.all([fetchInspection(shown.id), updateQueue()]);
    const isCurrent = shown === savedBoard && !decisionQueue.isBusy;
    if (isCurrent && JSON.stringify(board) !== JSON.stringify(shown)) setBoard(board);
  } else if (getReviewer()) {
    const nextId = await claimNextBoard(getReviewer());
    const board = nextId && (await fetchInspection(nextId));
    if (!savedBoard && !isBlocked) openBoard(board);
  }
}

/** Adds the reviewer, and the revision on the screen, by which the station detects a conflict. */
const signDecision = (decision) => ({ ...decision, reviewer: getReviewer(), revision: state.board?.revision });

function decideCall(action, fields = {}) {
  const call = findCall(state.selectedNumber);
  if (!call || !isLoupeReady()) return;
  const isChange = call.state !== STATE_AFTER_ACTION[action] || (fields.class ?? call.class) !== call.class;
  const isOverride = isChange && call.reviewer && call.reviewer !== getReviewer();
  if (isOverride && !confirm(`${call.reviewer} has ${call.state} this call. Change that?`)) return;
  decisionQueue.addDecision(savedBoard.id, signDecision({ action, call: call.number, ...fields }));
  Object.assign(call, { state: STATE_AFTER_ACTION[action], reviewer: getReviewer() }, fields);
  selectCall(listPendingAfter(call)[0]);
}

function signOff() {
  decisionQueue.addDecision(savedBoard.id, signDecision({ action: "sign_off" }));
  state.board.signed_off = true;
  renderPage();
}

function startDraft(box) {
  if (isBlocked || findKeyButton("m").disabled || hasDraft()) return;
  viewer.isDrawing = false;
  state.selectedNumber = null;
  state.draftBox = box;
  renderPage();
  showRegion(state.board, box).catch(reportError);
}

async function saveDraft(className) {
  handleSaved(await postDecision(savedBoard.id, signDecision({ action: "add", class: className, box: state.draftBox })));
  selectCall(listPendingCalls(state.board.calls)[0]);
}

function cancelSelection() {
  if (state.draftBox) clearError();
  viewer.isDrawing = false;
  selectCall(findCall(state.selectedNumber) ?? listPendingCalls(state.board.calls)[0]);
}

async function undoDecision() {
  const target = await findDecisionToUndo(getReviewer(), savedBoard);
  if (!target) throw new Error(`There is no decision by ${getReviewer()} to undo.`);
  const { inspectionId, decision } = target;
  const revision = inspectionId === savedBoard?.id ? savedBoard.revision : undefined;
  const board = await postDecision(inspectionId, { action: "undo", undoes: decision.id, reviewer: getReviewer(), revision });
  clearError();
  openBoard(board, decision.call);
}

/** Runs `action` once all decisions are saved, and ignores keys until it ends. */
async function runExclusively(action) {
  isBlocked = true;
  document.body.ariaBusy = "true";
  if (await decisionQueue.waitUntilEmpty()) await action().catch(reportError);
  isBlocked = false;
  document.body.ariaBusy = "false";
}

function toggleDrawing() {
  viewer.isDrawing = !viewer.isDrawing;
  renderPage();
}

const withReviewer = (action) => () => (getReviewer() ? action() : requireReviewer());
const withoutDraft = (action) => () => hasDraft() || action();
const KEY_ACTIONS = {
  c: withReviewer(() => decideCall("confirm")),
  x: withReviewer(() => decideCall("reject")),
  a: withReviewer(() => decideCall("accept")),
  s: withoutDraft(withReviewer(signOff)),
  u: withoutDraft(withReviewer(() => runExclusively(undoDecision))),
  n: withoutDraft(() => runExclusively(openNextBoard)),
  b: () => setBlinking(!state.isBlinking),
  m: toggleDrawing,
  z: () => viewer.zoomToBox(findCall(state.selectedNumber).box),
  f: () => viewer.fitImage(),
  arrowdown: withoutDraft(() => moveSelection(1)),
  arrowup: withoutDraft(() => moveSelection(-1)),
  escape: cancelSelection,
};
for (const { dataset } of document.querySelectorAll("[data-class]")) {
  KEY_ACTIONS[dataset.key] = withReviewer(() =>
    state.draftBox ? runExclusively(() => saveDraft(dataset.class)) : decideCall("reclassify", { class: dataset.class }),
  );
}

function handleKey(key) {
  const isAvailable = state.board ? !findKeyButton(key)?.disabled : key === "u" || key === "n";
  if (isAvailable && !isBlocked) KEY_ACTIONS[key]();
}

addEventListener("keydown", (event) => {
  // On some keyboard layouts, the digit keys give digits only with Shift.
  const character = /^Digit(\d)$/.exec(event.code)?.[1] ?? event.key.toLowerCase();
  const key = event.ctrlKey || event.metaKey ? character === "z" && "u" : character;
  if (!Object.hasOwn(KEY_ACTIONS, key) || event.altKey || findElement("dialog[open]")) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) handleKey(key); // a held key must not decide a whole board
});
addEventListener("click", ({ target }) => {
  const button = target.closest("[data-key]");
  const row = target.closest("[data-number]");
  if (button) handleKey(button.dataset.key);
  if (row && !isBlocked && !hasDraft()) selectCall(findCall(Number(row.dataset.number)));
});
confirmUnloadWhile(() => decisionQueue.isBusy || state.draftBox);
initializeAmendments(
  () => state.board,
  async (send) => hasDraft() || runExclusively(async () => openBoard(await send())),
);

const initialId = location.pathname.split("/")[2];
const initialCall = Number.parseInt(new URLSearchParams(location.search).get("call"));
await runExclusively(initialId ? async () => openBoard(await fetchInspection(initialId), initialCall) : openNextBoard);
if (state.board?.waiting) requireReviewer();
startPolling(() => pollStation().then(() => setOffline(false), () => setOffline(true)), POLL_INTERVAL_MS);
