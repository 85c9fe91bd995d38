// The page that asks for a user and a password.

import { call, keepToken } from "../api.js";
import { explain, field, form, h } from "../dom.js";

/** @param {() => void} enter @returns {Child[]} */
export function signInPage(enter) {
  const user = h("input", { autocomplete: "username", autocapitalize: "none", required: true, autofocus: true });
  const password = h("input", { type: "password", autocomplete: "current-password", required: true });
  const error = h("p", { class: "error", role: "alert" });
  const submit = async () => {
    try {
      /** @type {{ token: string }} */
      const { token } = await call("POST", "session", { user: user.value.trim(), password: password.value });
      keepToken(token);
      enter();
    } catch (failure) {
      error.textContent = explain(failure);
      password.select();
    }
  };
  const contents = [h("h1", {}, "Sign in"), field("User", user), field("Password", password), error, h("button", { class: "primary" }, "Sign in")];
  return [form({ class: "card stack sign-in" }, submit, ...contents)];
}
