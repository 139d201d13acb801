// Puts the typed limit into its form's question, just before controls.js asks it.

function completeQuestion({ target: form }) {
  if (!form.dataset.deed) return;
  const { allowed, seconds } = form.elements;
  const limit = allowed.value.trim() + (seconds ? ` in ${seconds.value.trim()} s` : "");
  form.dataset.confirm = `${form.dataset.deed} to ${limit}? It applies at once, also to waiting jobs.`;
}

addEventListener("submit", completeQuestion, { capture: true });
