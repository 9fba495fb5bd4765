// The controls that amend an inspection's record, and its history.
import { createElement, fetchJson, findElement, formatIdentifier, formatTime, handleClick } from "./page.js";
import { getCallPosition } from "./review-view.js";
import { requireReviewer } from "./reviewer.js";

const IDENTITY_FIELDS = ["product", "lot", "serial", "side"];
const VERBS = { confirm: "Confirmed", accept: "Accepted", reject: "Rejected" };

function describeEntry(board, entry) {
  const position = getCallPosition(board, entry.call);
  const call = position ? `call ${position}` : "an added call";
  const className = entry.class?.replaceAll("_", " ");
  switch (entry.action) {
    case "reclassify":
      return `Confirmed ${call} as ${className}`;
    case "add":
      return `Added a missed defect: ${className}`;
    case "sign_off":
      return "Signed the board off";
    case "undo":
      return `Undid: ${describeEntry(board, board.history.find(({ id }) => id === entry.undoes))}`;
    case "correct": {
      const changedFields = IDENTITY_FIELDS.filter((name) => entry.before[name] !== entry.after[name]);
      return `Corrected ${changedFields.map((name) => `${name} “${entry.before[name]}” to “${entry.after[name]}”`).join(", ")}`;
    }
    case "void":
      return `Voided: ${entry.reason}`;
    case "restore":
      return "Restored";
    case "add_to_reference":
      return "Added the image to the reference";
    default:
      return `${VERBS[entry.action]} ${call}`;
  }
}

function showHistory(board) {
  const createRow = (...cells) => createElement("tr", "", ...cells.map((text) => createElement("td", "", text)));
  findElement("#history-dialog tbody").replaceChildren(
    createRow(formatTime(board.time), "", `Inspected ${board.image}: ${formatIdentifier(board.verdict)}`),
    ...board.history.map((entry) => createRow(formatTime(entry.time), entry.reviewer, describeEntry(board, entry))),
  );
  findElement("#history-dialog").showModal();
}

/** Resolves to the values of the dialog's form, which start as `initialValues`; to null if it is canceled. */
async function promptForValues(dialog, initialValues) {
  const { elements } = findElement("form", dialog);
  for (const [name, value] of Object.entries(initialValues)) elements[name].value = value;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue ? Object.fromEntries(new FormData(findElement("form", dialog))) : null;
}

/** Only changed fields are sent, so that another reviewer's correction of the others stays. */
async function promptForCorrection(board) {
  const initialValues = Object.fromEntries(IDENTITY_FIELDS.map((name) => [name, board[name]]));
  const values = await promptForValues(findElement("#correct-dialog"), initialValues);
  return values && Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== board[name]));
}

/** `getBoard()` returns the inspection on the screen. `applyAmendment(send)` runs `send` and shows its result. */
export function initializeAmendments(getBoard, applyAmendment) {
  function bindButton(id, method, suffix, promptForBody = () => ({})) {
    handleClick(findElement(`#${id}`), async () => {
      const board = getBoard();
      const reviewer = await requireReviewer();
      const body = reviewer && (await promptForBody(board));
      if (body) await applyAmendment(() => fetchJson(method, `/inspections/${board.id}${suffix}`, { ...body, reviewer }));
    });
  }
  const confirmReinspection = (board) =>
    (!board.decisions.length || confirm("The new result starts without this one's decisions. Inspect again?")) && {};

  bindButton("correct", "PATCH", "", promptForCorrection);
  bindButton("void", "POST", "/void", () => promptForValues(findElement("#void-dialog"), { reason: "" }));
  bindButton("restore", "POST", "/restore");
  bindButton("reinspect", "POST", "/reinspect", confirmReinspection);
  bindButton("add-to-reference", "POST", "/add-to-reference");
  findElement("#show-history").addEventListener("click", () => showHistory(getBoard()));
  for (const button of document.querySelectorAll("dialog .cancel")) {
    button.addEventListener("click", () => button.closest("dialog").close());
  }
}
