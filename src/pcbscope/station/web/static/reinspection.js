// Inspects again the boards of a product that were inspected before it had a reference.
import { confirmUnloadWhile, fetchJson, findElement, formatCount, handleClick } from "./page.js";
import { requireReviewer } from "./reviewer.js";

const PAGE_SIZE = 1000;
let isRunning = false;
confirmUnloadWhile(() => isRunning);

async function listUncomparedBoards(product) {
  const query = { product, has_reference: false, superseded: false, order: "oldest", limit: PAGE_SIZE };
  const boards = [];
  for (let after = 0; after !== null; ) {
    const page = await fetchJson("GET", `/inspections?${new URLSearchParams({ ...query, after })}`);
    boards.push(...page.items.filter(({ disposition }) => disposition !== "fail"));
    after = page.next;
  }
  return boards;
}

async function reinspectBoards(product, notice) {
  const reviewer = await requireReviewer();
  if (!reviewer) return;
  const boards = await listUncomparedBoards(product);
  const status = findElement("span", notice);
  const failures = [];
  isRunning = true;
  for (const [index, board] of boards.entries()) {
    status.textContent = `Inspecting ${board.serial || board.image}, ${index + 1} of ${boards.length}…`;
    await fetchJson("POST", `/inspections/${board.id}/reinspect`, { reviewer }).catch((error) => {
      failures.push(`${board.serial || board.image}: ${error.message}`);
    });
  }
  isRunning = false;
  status.textContent = `Inspected ${formatCount(boards.length - failures.length, "image")} again.`;
  findElement("button", notice).hidden = !failures.length;
  if (failures.length) throw new Error(["Not inspected again:", ...failures].join("\n"));
}

export function initializeReinspection(product) {
  const notice = findElement("#uncompared");
  if (notice) handleClick(findElement("button", notice), () => reinspectBoards(product, notice));
}
