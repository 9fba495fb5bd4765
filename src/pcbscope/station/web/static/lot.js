import { refreshElements, startPolling } from "./page.js";

const POLL_INTERVAL_MS = 10_000;

startPolling(() => refreshElements(["#heading", "#statistics"]), POLL_INTERVAL_MS);
