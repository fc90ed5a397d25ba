// Keeps each "3 min ago" true while the page stays open. It counts by the server's clock.

const skew = document.getElementById("app").dataset.now - Date.now() / 1000;

// As `duration` in formats.py, for whole seconds.
function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, length] = units.find(([, length]) => seconds >= 2 * length || seconds % length === 0) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit}`;
}

setInterval(() => {
  for (const time of document.hidden ? [] : document.querySelectorAll("time[data-at]")) {
    const age = Math.trunc(Date.now() / 1000 + skew - time.dataset.at);
    const text = Math.abs(age) < 5 ? "just now" : age > 0 ? `${duration(age)} ago` : `in ${duration(-age)}`;
    if (time.textContent !== text) time.textContent = text;
  }
}, 1000);
