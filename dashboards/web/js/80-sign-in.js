// Asks for the daemon's token, which is kept only until the tab closes.

/** @param {boolean} wasRefused */
function signInView(wasRefused) {
  const token = el("input", { type: "password", required: "", pattern: "[ -~]+", autocomplete: "current-password" });
  const form = el("form", "stack", el("label", "", "Token", token), el("button", "primary", "Sign in"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem(TOKEN_KEY, token.value.trim());
    navigate();
  });
  queueMicrotask(() => token.focus());
  return emptyState(
    "Sign in",
    hint(prose("This daemon asks for the token that it was given in `RETRYSCOPE_TOKEN`.")),
    wasRefused && el("p", { class: "error", role: "alert" }, "That token was refused."),
    form,
  );
}
