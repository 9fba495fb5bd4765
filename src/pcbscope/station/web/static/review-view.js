// Renders the review page from its state.
import { createElement, createLink, createStatus, findElement, formatIdentifier, formatTime } from "./page.js";
import { getReviewer } from "./reviewer.js";
import { createSegmentLayer } from "./viewer.js";

export const findKeyButton = (key) => findElement(`[data-key="${key}"]`);

/** The number that the page and the CSV export show for the call with the API's `number`. */
export const getCallPosition = (board, number) => board.calls.findIndex((call) => call.number === number) + 1;

export function renderReview(state, viewer, isSaving) {
  findElement("#idle").hidden = Boolean(state.board);
  findElement("#idle h2").textContent = getReviewer() ? "No board is waiting" : "Enter your name to be given a board";
  findElement(".review").hidden = !state.board;
  if (!state.board) return;
  renderHeading(state, isSaving);
  findElement("#notices").replaceChildren(...createNotices(state));
  findElement("#notes").textContent = listNotes(state.board).join(" ");
  renderAnnotations(state, viewer);
  renderCallTable(state);
  findElement("#details").replaceChildren(...describeSelection(state));
  renderButtons(state, viewer);
}

function renderHeading({ board, queue }, isSaving) {
  findElement("#name").textContent = board.serial || board.image;
  findElement("#lot").textContent = [board.product, board.lot || "No lot"].filter(Boolean).join(" / ");
  findElement("#lot").href = `/lots/${board.lot_id}`;
  const facts = [board.side && `${formatIdentifier(board.side)} side`, board.page && `page ${board.page}`, formatTime(board.time)];
  findElement("#scan").textContent = ["", ...facts.filter(Boolean)].join(" · ");
  const status = board.voided ? "voided" : board.disposition;
  findElement("#disposition").className = `status ${isSaving ? "" : status}`;
  findElement("#disposition").textContent = isSaving ? "Saving…" : formatIdentifier(status);
  findElement("#waiting").textContent = queue ? `${queue.waiting_count.toLocaleString()} more waiting` : "";
}

function createNotices({ board, queue }) {
  const notices = [];
  const addNotice = (level, ...children) => notices.push(createElement("div", `notice ${level}`, ...children));
  const linkTo = (inspectionId, text) => createLink(`/review/${inspectionId}`, text);
  if (board.voided) {
    const { reviewer, reason, replaced_by: replacedBy } = board.history.findLast(({ action }) => action === "void");
    addNotice("bad", `Voided by ${reviewer}: ${reason}. `, replacedBy ? linkTo(replacedBy, "See the new result") : "");
    return notices;
  }
  if (board.superseded_by) {
    addNotice("warning", "Superseded: the final result comes from ", linkTo(board.superseded_by, "a rescan"), ".");
  } else if (board.previous_failure) {
    const text = board.overturns_failure ? "This rescan overturns " : "This is a rescan after ";
    addNotice("warning", text, linkTo(board.previous_failure, "a failed image"), " of this serial. Check that it is the same board.");
  }
  if (queue?.other_reviewers.length) addNotice("warning", `Also open for ${queue.other_reviewers.join(", ")}.`);
  if (board.reason) addNotice("warning", `Not inspected: ${board.reason}.`);
  if (board.doubts.length) {
    const advice = board.signed_off ? "The board was signed off." : "To pass the board, check it by eye and sign it off.";
    addNotice("warning", [...board.doubts, advice].join(" "));
  }
  return notices;
}

/** Formats the largest length `name` among `sources`, in mm if that is known and otherwise in px. */
function formatLength(sources, name) {
  for (const [unit, digits] of [["mm", 3], ["px", 1]]) {
    const values = sources.map((source) => source[`${name}_${unit}`]).filter((value) => value != null);
    const lengths = values.map((value) => (Array.isArray(value) ? Math.hypot(...value) : value));
    const [largest] = lengths.sort((a, b) => Math.abs(b) - Math.abs(a));
    const format = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" };
    if (lengths.length) return `${largest.toLocaleString("en", format)} ${unit}`;
  }
  return null;
}

function listNotes(board) {
  const figures = {
    Verdict: board.verdict.replace("_", " "),
    "detection limit": formatLength([board], "detection_limit"),
    coverage: board.coverage != null && `${(Math.floor(1000 * board.coverage) / 10).toFixed(1)}%`,
    "etch bias": formatLength(board.copies, "etch_bias"),
    "drill offset": formatLength(board.copies, "drill_offset"),
    model: board.model && `${board.model} (${board.model_sha256.slice(0, 8)})`,
  };
  const summary = Object.entries(figures).filter(([, value]) => value).map((entry) => entry.join(" "));
  const isInNotice = (note) => board.unseen.some(({ cause }) => note.includes(cause));
  return [`${summary.join(" · ")}.`, ...board.notes.filter((note) => !isInNotice(note))];
}

function renderAnnotations({ board, selectedNumber, draftBox }, viewer) {
  const createTaggedBox = (box, className, text) => viewer.createBox(box, className, createElement("span", "tag", text));
  const segments = board.defects.map((defect) => defect.measurement_segment).filter(Boolean);
  viewer.setAnnotations([
    createSegmentLayer(segments, [0, 0, board.width ?? 1, board.height ?? 1]),
    ...board.unseen.map((region) => createTaggedBox(region.box, "area", "Not inspected")),
    ...board.calls.map((call, index) =>
      createTaggedBox(call.box, `${call.state} ${call.number === selectedNumber ? "selected" : ""}`, index + 1),
    ),
    ...(draftBox ? [viewer.createBox(draftBox, "draft")] : []),
  ]);
}

function renderCallTable({ board, selectedNumber }) {
  const rows = board.calls.map((call, index) => {
    const row = createElement(
      "tr",
      "",
      createElement("td", "number", index + 1),
      createElement("td", "", formatIdentifier(call.class)),
      createElement("td", "optional", call.added ? "Added" : formatIdentifier(call.severity)),
      createElement("td", "number optional", call.score?.toFixed(2) ?? ""),
      createElement("td", "", createStatus(call.state), createElement("small", "", call.reviewer ?? "")),
    );
    row.dataset.number = call.number;
    row.ariaCurrent = String(call.number === selectedNumber);
    return row;
  });
  findElement("#calls").replaceChildren(...rows);
  findElement('#calls [aria-current="true"]')?.scrollIntoView({ block: "nearest", container: "nearest" });
}

function describeSelection({ board, selectedNumber, draftBox }) {
  const createTitle = (text) => createElement("strong", "", text);
  if (draftBox) return [createTitle("Which class?"), "Press its key, or Esc to discard the box."];
  const call = board.calls.find(({ number }) => number === selectedNumber);
  if (!call) {
    if (board.reason) return [createTitle("Not inspected")];
    const title = !board.calls.length ? "No calls" : hasPendingCall(board) ? "No call selected" : "All calls are decided";
    return [createTitle(title), "Click the board to enlarge a region."];
  }
  const defect = board.defects[selectedNumber] ?? {};
  const remaining = defect.left_px != null ? ` (${defect.left_px} px)` : "";
  const details = [
    `${getCallPosition(board, selectedNumber)} of ${board.calls.length}`,
    defect.class && defect.class !== call.class && `called ${formatIdentifier(defect.class).toLowerCase()}`,
    defect.nets?.length && `${defect.nets.length > 1 ? "nets" : "net"} ${defect.nets.join(", ")}`,
    defect.width_left != null && `${Math.round(defect.width_left)}% of the width left${remaining}`,
    defect.spacing_left != null && `${Math.round(defect.spacing_left)}% of the spacing left${remaining}`,
    defect.position_mm && `at ${defect.position_mm.map((mm) => mm.toFixed(1)).join(", ")} mm`,
    board.copies.length > 1 && defect.copy != null && `board ${defect.copy + 1} of the panel`,
  ];
  return [createTitle(formatIdentifier(call.class)), details.filter(Boolean).join(" · ")];
}

const hasPendingCall = (board) => board.calls.some((call) => call.state === "pending");

function renderButtons({ board, selectedNumber, draftBox, isBlinking }, viewer) {
  const call = board.calls.find(({ number }) => number === selectedNumber);
  const isReadOnly = Boolean(board.reason) || board.voided;
  for (const key of "cxa") findKeyButton(key).disabled = !call || isReadOnly;
  for (const button of document.querySelectorAll("[data-class]")) {
    button.disabled = (!call && !draftBox) || isReadOnly;
    button.ariaPressed = String(button.dataset.class === call?.class);
  }
  findElement(".classes").classList.toggle("asking", Boolean(draftBox));
  findKeyButton("z").disabled = !call;
  findKeyButton("b").disabled = !board.copies.length;
  findKeyButton("b").ariaPressed = String(isBlinking);
  findKeyButton("m").disabled = isReadOnly;
  findKeyButton("m").ariaPressed = String(viewer.isDrawing);
  findKeyButton("s").disabled = isReadOnly || board.signed_off || hasPendingCall(board);
  findKeyButton("n").classList.toggle("primary", !hasPendingCall(board) && (board.signed_off || !board.doubts.length));

  const isLearnable = !board.calls.some(({ state }) => state === "accepted") && board.has_reference && !board.page;
  const isInReference = board.history.some(({ action }) => action === "add_to_reference");
  const isAvailable = {
    correct: !board.voided,
    void: !board.voided,
    restore: board.voided && !board.history.some((entry) => entry.replaced_by),
    reinspect: !board.voided && board.disposition !== "fail",
    "add-to-reference": !board.voided && board.disposition === "pass" && isLearnable && !isInReference,
  };
  for (const [id, value] of Object.entries(isAvailable)) findElement(`#${id}`).hidden = !value;
}
