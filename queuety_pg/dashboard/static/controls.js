// The theme switch, and the question before a drastic action. It runs before the page is drawn, so
// that the wrong theme never flashes.

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("queuety-theme") ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Back at the system's theme, the page follows the system again.
  root.dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("queuety-theme", root.dataset.theme);
});
