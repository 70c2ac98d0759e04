// Updates a progress bar from the server while it is visible. Failed requests are retried.

const POLL_INTERVAL_MS = 300;
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Poll the URL in `data-watch` of `bar`, and reload the page when the run has ended. */
export async function pollProgress(bar) {
  const label = bar.nextElementSibling;
  bar.removeAttribute("value");
  label.textContent = "starting";
  for (; bar.checkVisibility(); await sleep(POLL_INTERVAL_MS)) {
    const response = await fetch(bar.dataset.watch).catch(() => null);
    if (!response || response.status >= 500) {
      label.textContent = "the server does not answer";
      continue;
    }
    const { status, done, total } = await response.json();
    if (status !== "running") return location.reload();
    // Before the first reply and after the last one there is nothing to count.
    if (done > 0 && done < total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
    const phase = done === 0 ? "starting" : "scoring";
    label.textContent = done > 0 && done < total ? `${done} of ${total}` : phase;
  }
}
